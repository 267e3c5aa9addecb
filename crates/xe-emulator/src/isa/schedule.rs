//! Which pipe an instruction takes and for how long, and what its dependency marks (SWSB) make it wait for.
//!
//! The cycles are those that Intel's compiler schedules by, in its `LatencyTable`.

use super::alu::{Alu, Opcode};
use super::message::{Direction, Message, Space};
use super::operand::{ACCUMULATORS, ADDRESSES, CONTROL, FLAGS, Type};
use super::{Instruction, Isa, Operation};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pipe {
    /// Branches too.
    Integer,
    Float,
    /// F64, and before Xe2 all 64-bit types.
    Long,
    Math,
    Xmx,
    Send,
    /// `sync` and `nop`.
    None,
}

pub const PIPES: usize = Pipe::None as usize + 1;
/// Eight accumulators, eight halves of flag registers, and the address register.
pub const SPECIAL_REGISTERS: usize = 17;
pub const FIRST_FLAG: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Schedule {
    pub pipe: Pipe,
    /// The cycles for which the pipe takes nothing else.
    pub occupancy: u8,
    /// The cycles until the result can be used. A message's depend on the memory.
    pub latency: u8,
    /// `I@2`: it waits for the last instruction but one in that pipe. `None` stands for every pipe.
    pub distance: Option<(Option<Pipe>, u8)>,
    /// `$3`: the token by which others wait for it.
    pub token: Option<u8>,
    /// `$3.src` and `$3.dst`: the tokens whose instructions must have read their sources, or written their results.
    pub waits_for_reads: u32,
    pub waits_for_writes: u32,
    /// The special registers have no marks: the hardware tracks them.
    pub reads_special: u32,
    pub writes_special: u32,
    /// For a message that accesses memory.
    pub route: Option<Route>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Route {
    pub space: Space,
    pub direction: Direction,
    pub bypasses_l1: bool,
}

fn special_register(at: usize, isa: Isa) -> u32 {
    match at {
        ACCUMULATORS..FLAGS => 1 << ((at - ACCUMULATORS) / isa.register_bytes()),
        FLAGS..ADDRESSES => 1 << (FIRST_FLAG + (at - FLAGS) / 2),
        ADDRESSES..CONTROL => 1 << (SPECIAL_REGISTERS - 1),
        _ => 0,
    }
}

impl Schedule {
    /// `dst_type` is the one in the text, which chooses the pipe even if only bits are moved.
    pub fn new(instruction: &Instruction, name: &str, dst_type: Type, isa: Isa) -> Self {
        let lanes = instruction.lanes.count_ones() as usize;
        let flag = |bit: u8| special_register(FLAGS + usize::from(bit / 8), isa);
        let mut schedule = Self {
            pipe: Pipe::None,
            occupancy: 1,
            latency: 0,
            distance: None,
            token: None,
            waits_for_reads: 0,
            waits_for_writes: 0,
            reads_special: instruction.predicate.map_or(0, |predicate| flag(predicate.first_bit)),
            writes_special: 0,
            route: None,
        };
        match &instruction.operation {
            Operation::Alu(alu) => {
                schedule.time_arithmetic(alu, dst_type, lanes, isa);
                let sources = alu.sources.iter().filter_map(|source| source.named_register());
                schedule.reads_special |= sources.fold(0, |set, at| set | special_register(at, isa));
                let results = [Some(alu.dst), alu.accumulator].into_iter().flatten();
                let written = results.filter_map(|result| result.named_register());
                schedule.writes_special = written.fold(0, |set, at| set | special_register(at, isa));
                if let Some((_, bit)) = alu.condition
                    && !matches!(alu.opcode, Opcode::Sel | Opcode::Csel)
                {
                    schedule.writes_special |= flag(bit);
                }
                if matches!(name, "mach" | "macl") {
                    schedule.reads_special |= special_register(ACCUMULATORS, isa);
                }
            }
            Operation::Dpas(dpas) => {
                let latency = if dpas.rows <= 2 { 21 + dpas.rows as u8 } else { 33 };
                (schedule.pipe, schedule.occupancy, schedule.latency) = (Pipe::Xmx, 2 * dpas.rows as u8, latency);
            }
            Operation::Send(message) => {
                let route = |space, direction, bypasses_l1| Some(Route { space, direction, bypasses_l1 });
                schedule.pipe = Pipe::Send;
                schedule.route = match message {
                    Message::Access(access) => route(access.space, access.direction, access.bypasses_l1),
                    Message::Block2d(block) => route(Space::Flat, block.direction, block.bypasses_l1),
                    Message::Spill(spill) => route(Space::Scratch, spill.direction, false),
                    Message::Fence | Message::SignalBarrier(_) | Message::EndOfThread => None,
                };
            }
            Operation::Branch(_) => schedule.pipe = Pipe::Integer,
            Operation::WaitAtBarrier | Operation::Nothing | Operation::Unknown(_) => {}
        }
        schedule
    }

    fn time_arithmetic(&mut self, alu: &Alu, dst_type: Type, lanes: usize, isa: Isa) {
        let only_halves = dst_type == Type::F16 && alu.sources[0].kind.bytes() == 2;
        let lane_bytes = if only_halves { 2 } else { dst_type.bytes().max(4) };
        let passes = (lanes * lane_bytes).div_ceil(isa.register_bytes()) as u8;
        let has_64_bits = dst_type.bytes() == 8 || alu.sources.iter().any(|source| source.kind.bytes() == 8);
        let is_long = if isa == Isa::Xe2 { dst_type == Type::F64 } else { has_64_bits };
        (self.pipe, self.occupancy, self.latency) = match alu.opcode {
            Opcode::Math(_) => (Pipe::Math, 4 * passes, 13 + 4 * passes),
            _ if is_long => (Pipe::Long, passes, 9 + passes),
            _ if dst_type.is_float() => (Pipe::Float, passes, 9 + passes),
            _ => (Pipe::Integer, passes, 9 + passes),
        };
        if alu.sources.iter().any(|source| source.has_address_for_each_row()) {
            self.occupancy = lanes as u8;
        }
    }

    /// Takes one of the options in braces. `None` if it is not a mark.
    pub fn add_mark(&mut self, mark: &str) -> Option<()> {
        if let Some((pipe, distance)) = mark.split_once('@') {
            let pipe = match pipe {
                "I" => Some(Pipe::Integer),
                "F" => Some(Pipe::Float),
                "L" => Some(Pipe::Long),
                "M" => Some(Pipe::Math),
                "A" => None,
                "" => Some(self.pipe).filter(|pipe| matches!(pipe, Pipe::Integer | Pipe::Float | Pipe::Long)),
                _ => return None,
            };
            self.distance = Some((pipe, distance.parse().ok().filter(|distance| (1..8).contains(distance))?));
            return Some(());
        }
        let (token, part) = mark.strip_prefix('$')?.split_once('.').unwrap_or((&mark[1..], ""));
        let token: u8 = token.parse().ok().filter(|token| *token < 32)?;
        match part {
            "src" => self.waits_for_reads |= 1 << token,
            "dst" => self.waits_for_writes |= 1 << token,
            // A token is taken only once its last holder is done.
            _ => (self.token, self.waits_for_writes) = (Some(token), self.waits_for_writes | 1 << token),
        }
        Some(())
    }
}
