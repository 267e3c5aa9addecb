//! Intel's instruction set. `libiga` turns the bits into text, and that is parsed once into what execution needs.

pub mod alu;
pub mod iga;
pub mod message;
pub mod operand;
pub mod schedule;

mod parse;

use alu::Alu;
use message::Message;
use schedule::Schedule;

/// Xe-LPG has the instructions of Xe-HPG, less `dpas`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Isa {
    XeHpg,
    Xe2,
}

impl Isa {
    pub const fn register_bytes(self) -> usize {
        match self {
            Self::XeHpg => 32,
            Self::Xe2 => 64,
        }
    }
}

/// A kernel's instructions, from its entry point on. Jumps name their targets by index.
pub struct Program {
    pub isa: Isa,
    pub instructions: Vec<Instruction>,
    /// For each instruction, what the timing model needs.
    pub schedules: Vec<Schedule>,
    /// For each instruction, its offset in bytes and its text.
    pub listing: Vec<(usize, String)>,
    /// One more than the highest general register that it names.
    pub registers: usize,
    pub uses_scratch: bool,
    /// Then it has private memory for each of the GPU's threads, and no two groups may run on one core at once.
    pub asks_where_it_runs: bool,
}

pub struct Instruction {
    pub operation: Operation,
    /// A bit for each lane of the instruction.
    pub lanes: u32,
    /// The thread's channel that is lane 0.
    pub first_channel: u8,
    /// `(W)`: every lane runs, whichever channels are active.
    pub ignores_mask: bool,
    pub predicate: Option<Predicate>,
    /// Channels that left the others may be waiting here.
    pub reconverges: bool,
}

pub enum Operation {
    Alu(Alu),
    Dpas(Dpas),
    Send(Message),
    Branch(Branch),
    /// `sync.bar`
    WaitAtBarrier,
    /// It only takes time: `nop`, the other `sync`s, and a `dpas` that works around an erratum.
    Nothing,
    /// An error if it is reached. The text says which part of it is not known.
    Unknown(String),
}

#[derive(Clone, Copy)]
pub struct Predicate {
    /// The bit in the flag registers that belongs to lane 0.
    pub first_bit: u8,
    pub inverted: bool,
    pub combine: Combine,
}

/// Whether a lane takes its own flag, or one that is made of its group of so many.
#[derive(Clone, Copy)]
pub enum Combine {
    No,
    Any(u8),
    All(u8),
}

#[derive(Clone, Copy)]
pub enum Branch {
    /// `jmpi`: the whole thread jumps.
    Jump(usize),
    /// `goto` forwards: the channels wait at `target`. If none is left, the thread goes on at `next_join`.
    Leave {
        target: usize,
        next_join: usize,
    },
    /// `goto` backwards: the channels go round again, and the others wait behind the loop.
    Repeat(usize),
    /// If still no channel is active, the thread goes on at the next join.
    Join(usize),
    /// `link` is where in the registers the place to return to is kept.
    Call {
        target: usize,
        link: usize,
    },
    Return {
        link: usize,
    },
}

/// `dst = addend + a × b`. The operands are offsets into the registers.
pub struct Dpas {
    pub dst: usize,
    pub addend: Option<usize>,
    /// `rows` rows of eight steps.
    pub a: (usize, Precision),
    /// Eight steps for each lane.
    pub b: (usize, Precision),
    pub rows: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Precision {
    F16,
    Bf16,
    Integer { bits: u8, signed: bool },
}
