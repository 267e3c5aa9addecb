//! Operands, and where each register lies in the one array of bytes that holds a thread's.

use super::Isa;

/// The most that the general registers take: 256 of 64 bytes.
pub const GENERAL_BYTES: usize = 16384;
pub const ACCUMULATORS: usize = GENERAL_BYTES;
pub const FLAGS: usize = ACCUMULATORS + 1024;
pub const ADDRESSES: usize = FLAGS + 64;
/// `cr0`, which has the rounding mode.
pub const CONTROL: usize = ADDRESSES + 64;
/// `ce0`, the channels that are active.
pub const ACTIVE_CHANNELS: usize = CONTROL + 64;
/// `sr0` and `msg0`, which say on which engine and core the thread runs.
pub const STATE: usize = ACTIVE_CHANNELS + 64;
pub const CORE: usize = STATE + 64;
/// What is written to `null` lands here.
pub const NULL: usize = CORE + 64;
/// Vectors are read whole even if only their first lanes count, so there is room after the last register.
pub const FILE_BYTES: usize = NULL + 2048;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Type {
    U8,
    I8,
    U16,
    I16,
    U32,
    I32,
    U64,
    I64,
    F16,
    Bf16,
    F32,
    F64,
}

impl Type {
    fn parse(name: &str) -> Option<Self> {
        Some(match name {
            "ub" => Self::U8,
            "b" => Self::I8,
            "uw" | "uv" => Self::U16,
            "w" | "v" => Self::I16,
            "ud" => Self::U32,
            "d" => Self::I32,
            "uq" => Self::U64,
            "q" => Self::I64,
            "hf" => Self::F16,
            "bf" => Self::Bf16,
            "f" | "vf" => Self::F32,
            "df" => Self::F64,
            _ => return None,
        })
    }

    pub const fn bytes(self) -> usize {
        match self {
            Self::U8 | Self::I8 => 1,
            Self::U16 | Self::I16 | Self::F16 | Self::Bf16 => 2,
            Self::U32 | Self::I32 | Self::F32 => 4,
            Self::U64 | Self::I64 | Self::F64 => 8,
        }
    }

    pub const fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::Bf16 | Self::F32 | Self::F64)
    }

    pub const fn is_unsigned(self) -> bool {
        matches!(self, Self::U8 | Self::U16 | Self::U32 | Self::U64)
    }

    /// The unsigned integer of the same size.
    pub const fn as_bits(self) -> Self {
        match self.bytes() {
            1 => Self::U8,
            2 => Self::U16,
            4 => Self::U32,
            _ => Self::U64,
        }
    }
}

/// Lane `i` is the element `i / width * row_stride + i % width * stride`.
#[derive(Clone, Copy, Debug)]
pub struct Region {
    pub row_stride: u8,
    pub width: u8,
    pub stride: u8,
}

impl Region {
    pub fn element(self, lane: usize) -> usize {
        let width = usize::from(self.width);
        lane / width * usize::from(self.row_stride) + lane % width * usize::from(self.stride)
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Location {
    /// Evenly spaced elements. A stride of 0 is a scalar.
    Linear {
        at: u16,
        stride: u8,
    },
    Rows {
        at: u16,
        region: Region,
    },
    /// The elements start where an address register points. If `per_row`, each row has the next address register.
    Indirect {
        address: u16,
        offset: i16,
        region: Region,
        per_row: bool,
    },
    Immediate(u64),
    /// Eight small constants, which repeat over the lanes.
    Packed([i8; 8]),
    /// The same with four floats, of a byte each.
    PackedFloats([u8; 4]),
}

#[derive(Clone, Copy, Debug)]
pub struct Operand {
    pub location: Location,
    pub kind: Type,
    /// In a logical instruction this inverts the bits.
    pub negated: bool,
    pub absolute: bool,
}

pub fn number(text: &str) -> Option<i64> {
    let (sign, digits) = text.strip_prefix('-').map_or((1, text), |digits| (-1, digits));
    let value = match digits.strip_prefix("0x") {
        Some(hex) => u64::from_str_radix(hex, 16),
        None => digits.parse(),
    };
    Some((value.ok()? as i64).wrapping_mul(sign))
}

/// The offset of a register such as `r12.3`, whose elements have so many bytes.
pub fn register(text: &str, element_bytes: usize, isa: Isa) -> Option<usize> {
    let (name, element) = text.split_once('.').unwrap_or((text, "0"));
    // The macros for division and square root name more exponent bits here. `execute::math` says why they can go.
    let element: usize = if element.contains("mme") { 0 } else { element.parse().ok()? };
    let (file, index) = name.split_at(name.find(|c: char| c.is_ascii_digit()).unwrap_or(name.len()));
    let index: usize = if index.is_empty() { 0 } else { index.parse().ok()? };
    let start = match file {
        "r" if index < 256 => index * isa.register_bytes(),
        "acc" if index < 8 => ACCUMULATORS + index * isa.register_bytes(),
        "f" if index < 4 => FLAGS + index * 4,
        "a" => ADDRESSES,
        "cr" => CONTROL,
        "ce" => ACTIVE_CHANNELS,
        "sr" if index == 0 && matches!(element * element_bytes, 0 | 8) => STATE,
        "msg" if index == 0 && element == 0 => CORE,
        "null" => NULL,
        _ => return None,
    };
    Some(start + element * element_bytes)
}

impl Operand {
    pub const ZERO: Self = Self { location: Location::Immediate(0), kind: Type::U32, negated: false, absolute: false };

    pub fn parse(text: &str, lanes: u8, isa: Isa) -> Option<Self> {
        let (text, type_name) = text.rsplit_once(':')?;
        let kind = Type::parse(type_name)?;
        if let Some(value) = number(text) {
            let location = match type_name {
                "uv" => Location::Packed(std::array::from_fn(|index| (value >> (4 * index)) as i8 & 15)),
                "v" => Location::Packed(std::array::from_fn(|index| ((value >> (4 * index)) as i8) << 4 >> 4)),
                "vf" => Location::PackedFloats((value as u32).to_le_bytes()),
                _ => Location::Immediate(value as u64),
            };
            return Some(Self { location, kind, ..Self::ZERO });
        }

        let (negated, text) = text.strip_prefix(['-', '~']).map_or((false, text), |rest| (true, rest));
        let (absolute, text) = text.strip_prefix("(abs)").map_or((false, text), |rest| (true, rest));
        let (name, shape) = text.strip_suffix('>').and_then(|text| text.split_once('<')).unwrap_or((text, "1"));
        let numbers: Vec<u8> = shape.split([';', ',']).map(|part| part.parse().ok()).collect::<Option<_>>()?;
        let linear = |stride| Region { row_stride: stride, width: 1, stride: 0 };
        let per_row = numbers.len() == 2 && shape.contains(',');
        let region = match numbers[..] {
            [width, stride] if per_row => Region { row_stride: 0, width, stride },
            [stride] | [stride, 0] | [_, stride] | [stride, 1, _] => linear(stride),
            [row_stride, width, stride] if width >= lanes || row_stride == width * stride => linear(stride),
            [row_stride, width, stride] => Region { row_stride, width, stride },
            _ => return None,
        };

        let location = if let Some(inside) = name.strip_prefix("r[") {
            let inside = inside.strip_suffix(']')?;
            let (address, offset) = inside.split_once(',').unwrap_or((inside, "0"));
            let (address, offset) = (register(address, 2, isa)? as u16, number(offset)? as i16);
            Location::Indirect { address, offset, region, per_row }
        } else {
            let at = register(name, kind.bytes(), isa)? as u16;
            match region.width {
                1 => Location::Linear { at, stride: if lanes == 1 { 1 } else { region.row_stride } },
                _ => Location::Rows { at, region },
            }
        };
        Some(Self { location, kind, negated, absolute })
    }

    pub fn is_modified(&self) -> bool {
        self.negated || self.absolute
    }

    /// The same elements of `acc0`, for an instruction that uses it without naming it.
    pub fn in_accumulator(self, isa: Isa) -> Option<Self> {
        let Location::Linear { at, stride } = self.location else { return None };
        let at = (ACCUMULATORS + usize::from(at) % isa.register_bytes()) as u16;
        Some(Self { location: Location::Linear { at, stride }, ..self })
    }

    pub fn has_address_for_each_row(&self) -> bool {
        matches!(self.location, Location::Indirect { per_row: true, .. })
    }

    /// The offset of the register that is named, which for an indirect operand is the address register.
    pub fn named_register(&self) -> Option<usize> {
        match self.location {
            Location::Linear { at, .. } | Location::Rows { at, .. } | Location::Indirect { address: at, .. } => {
                Some(at.into())
            }
            Location::Immediate(_) | Location::Packed(_) | Location::PackedFloats(_) => None,
        }
    }
}
