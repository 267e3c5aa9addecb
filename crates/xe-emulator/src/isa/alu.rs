//! Arithmetic instructions, and the choice of the type that each is computed in.

use super::Isa;
use super::operand::{Operand, Type, number};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Opcode {
    Mov,
    Sel,
    Csel,
    Cmp,
    Add,
    Add3,
    Addc,
    Subb,
    Mul,
    /// The high half of a product.
    Mach,
    /// `src0 + src1 * src2`
    Mad,
    Dp4a,
    And,
    Or,
    Xor,
    Not,
    /// Any function of three bits, by its truth table.
    Bfn(u8),
    Shl,
    Shr,
    Asr,
    Rol,
    Ror,
    Lzd,
    Fbl,
    Cbit,
    Bfrev,
    Frc,
    RoundDown,
    RoundUp,
    RoundToEven,
    RoundToZero,
    Math(Function),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Function {
    Inverse,
    Log2,
    Exp2,
    Sqrt,
    InverseSqrt,
    Sin,
    Cos,
    /// The first step of an exact division.
    StartDivision,
    /// The first step of an exact square root.
    StartSqrt,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Condition {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    /// The first step of a division or square root already has the result.
    EarlyOut,
}

/// What the sources are widened to. The narrowest that gives the right result is the quickest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Domain {
    I32,
    I64,
    F32,
    F64,
}

pub struct Alu {
    pub opcode: Opcode,
    pub domain: Domain,
    /// In an integer domain, the top bit is not a sign.
    pub unsigned: bool,
    pub dst: Operand,
    pub sources: [Operand; 3],
    pub source_count: usize,
    pub saturates: bool,
    /// With the flag bit of lane 0.
    pub condition: Option<(Condition, u8)>,
    /// Where a carry, a borrow or the low half of a product goes.
    pub accumulator: Option<Operand>,
}

impl Condition {
    pub fn parse(name: &str) -> Option<Self> {
        Some(match name {
            "eq" => Self::Equal,
            "ne" => Self::NotEqual,
            "lt" => Self::Less,
            "le" => Self::LessOrEqual,
            "gt" => Self::Greater,
            "ge" => Self::GreaterOrEqual,
            "eo" => Self::EarlyOut,
            _ => return None,
        })
    }
}

impl Opcode {
    pub fn parse(name: &str, writes_accumulator: bool, isa: Isa) -> Option<Self> {
        Some(match name {
            "mov" => Self::Mov,
            "sel" => Self::Sel,
            "csel" => Self::Csel,
            "cmp" => Self::Cmp,
            "add" => Self::Add,
            "add3" => Self::Add3,
            "addc" => Self::Addc,
            "subb" => Self::Subb,
            // These two finish a product that a `mul` began in the accumulator, and name both of its factors again.
            // Xe-HPG has no `macl`: there `mach` gives the low half unless it may write the accumulator.
            "mach" if isa == Isa::Xe2 || writes_accumulator => Self::Mach,
            "mul" | "macl" | "mach" => Self::Mul,
            "mad" | "madm" | "mac" => Self::Mad,
            "dp4a" => Self::Dp4a,
            "and" => Self::And,
            "or" => Self::Or,
            "xor" => Self::Xor,
            "not" => Self::Not,
            "shl" => Self::Shl,
            "shr" => Self::Shr,
            "asr" => Self::Asr,
            "rol" => Self::Rol,
            "ror" => Self::Ror,
            "lzd" => Self::Lzd,
            "fbl" => Self::Fbl,
            "cbit" => Self::Cbit,
            "bfrev" => Self::Bfrev,
            "frc" => Self::Frc,
            "rndd" => Self::RoundDown,
            "rndu" => Self::RoundUp,
            "rnde" => Self::RoundToEven,
            "rndz" => Self::RoundToZero,
            "math.inv" => Self::Math(Function::Inverse),
            "math.log" => Self::Math(Function::Log2),
            "math.exp" => Self::Math(Function::Exp2),
            "math.sqt" => Self::Math(Function::Sqrt),
            "math.rsqt" => Self::Math(Function::InverseSqrt),
            "math.sin" => Self::Math(Function::Sin),
            "math.cos" => Self::Math(Function::Cos),
            "math.invm" => Self::Math(Function::StartDivision),
            "math.rsqtm" => Self::Math(Function::StartSqrt),
            _ => Self::Bfn(number(name.strip_prefix("bfn.")?)? as u8),
        })
    }

    pub fn is_logical(self) -> bool {
        matches!(self, Self::And | Self::Or | Self::Xor | Self::Not | Self::Bfn(_))
    }

    fn takes(self, floats: bool) -> bool {
        use Opcode::*;
        match self {
            Mov | Sel | Csel | Cmp | Add | Mul | Mad => true,
            Frc | RoundDown | RoundUp | RoundToEven | RoundToZero | Math(_) => floats,
            _ => !floats,
        }
    }
}

impl Alu {
    /// `None` if the opcode does not exist for these types.
    pub fn new(
        opcode: Opcode,
        mut dst: Operand,
        given: &[Operand],
        saturates: bool,
        condition: Option<(Condition, u8)>,
        isa: Isa,
    ) -> Option<Self> {
        let mut sources = [Operand::ZERO; 3];
        let used = sources.get_mut(..given.len())?;
        used.copy_from_slice(given);

        // The compiler moves any bits as floats, to spread work over the pipes. They must arrive unchanged.
        let only_moves = matches!(opcode, Opcode::Mov | Opcode::Sel) && !saturates && condition.is_none();
        if only_moves && used.iter().all(|source| source.kind == dst.kind && !source.is_modified()) {
            dst.kind = dst.kind.as_bits();
            used.iter_mut().for_each(|source| source.kind = dst.kind);
        }
        if opcode == Opcode::Cmp {
            dst.kind = dst.kind.as_bits();
        }

        let floats = used.first()?.kind.is_float();
        if !opcode.takes(floats) || used.iter().any(|source| source.kind.is_float() != floats) {
            return None;
        }
        let is_wide = dst.kind.bytes() == 8 || used.iter().any(|source| source.kind.bytes() == 8);
        let starts_macro = matches!(opcode, Opcode::Math(Function::StartDivision | Function::StartSqrt));
        let takes_condition = match condition {
            None => !matches!(opcode, Opcode::Cmp | Opcode::Csel),
            Some((Condition::EarlyOut, _)) => starts_macro,
            Some(_) => floats || !dst.kind.is_float(),
        };
        // An `i64` has no room for what would be clamped.
        let overflows = saturates && !floats && is_wide && (opcode != Opcode::Mov || used[0].kind == Type::U64);
        if !takes_condition || overflows {
            return None;
        }
        let (domain, unsigned) = match (floats, is_wide) {
            (true, true) => (Domain::F64, false),
            (true, false) => (Domain::F32, false),
            (false, true) => (Domain::I64, used.iter().any(|source| source.kind == Type::U64)),
            (false, false) => narrow_integer_domain(opcode, dst, used, saturates, condition.is_some()),
        };

        let has_second_result = matches!(opcode, Opcode::Addc | Opcode::Subb | Opcode::Mach);
        let accumulator = if has_second_result { Some(dst.in_accumulator(isa)?) } else { None };
        let source_count = given.len();
        Some(Self { opcode, domain, unsigned, dst, sources, source_count, saturates, condition, accumulator })
    }
}

/// The hardware computes with more bits than any operand has. 32 do unless the others would show in the result.
fn narrow_integer_domain(
    opcode: Opcode,
    dst: Operand,
    sources: &[Operand],
    saturates: bool,
    has_condition: bool,
) -> (Domain, bool) {
    let compares = has_condition && matches!(opcode, Opcode::Cmp | Opcode::Sel | Opcode::Csel);
    let sign_matters = compares || opcode == Opcode::Asr || dst.kind.is_float();
    let is_never_negative = |source: &Operand| source.kind.is_unsigned() && !source.negated;
    let has_u32 = sources.iter().any(|source| source.kind == Type::U32);
    if saturates || matches!(opcode, Opcode::Addc | Opcode::Subb | Opcode::Mach) {
        (Domain::I64, false)
    } else if has_u32 && compares && sources.iter().all(is_never_negative) {
        (Domain::I32, true)
    } else if has_u32 && (sign_matters || sources.iter().any(|source| source.absolute)) {
        (Domain::I64, false)
    } else {
        (Domain::I32, false)
    }
}
