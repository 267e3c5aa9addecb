//! Everything that stops the emulator.

use thiserror::Error;

/// `EX_SOFTWARE`, as in xeshim.
const EXIT_STATUS: i32 = 70;

/// What a kernel did wrong, or did that the emulator does not know.
#[derive(Debug, Error, PartialEq, Eq)]
pub enum Fault {
    #[error("`{0}` is not emulated")]
    Unknown(String),
    #[error("an access of {bytes} bytes at {address:#x} is outside every allocation")]
    OutsideAllocations { address: u64, bytes: usize },
    #[error("an access of {bytes} bytes at {offset} is outside the {size} bytes of {what}")]
    Outside { what: &'static str, offset: u64, bytes: usize, size: u64 },
    #[error("the address {address:#x} is not aligned to {alignment} bytes")]
    Misaligned { address: u64, alignment: usize },
    #[error("a 2D block breaks the rule that {0}")]
    Block2d(&'static str),
    #[error("a race in SLM: another thread {other} the bytes at {offset}, with no barrier in between")]
    Race { offset: usize, other: &'static str },
    #[error("not all threads reach this barrier: thread {0} has ended")]
    BarrierAfterEnd(usize),
    #[error("not all threads reach this barrier: thread {0} is at another")]
    OtherBarrier(usize),
    #[error("a barrier is waited for but not signalled, or signalled twice")]
    UnpairedBarrier,
    #[error("it uses more than the {0} registers that it is launched with")]
    Registers(usize),
    #[error("no core can hold a group of {0} threads")]
    GroupSize(usize),
    #[error("the thread runs past the end of the code")]
    NoEnd,
}

#[derive(Debug, Error)]
#[error("in group {group:?}, thread {thread}: {fault}\n    at +{offset:#x}: {instruction}")]
pub struct FaultInThread {
    pub fault: Fault,
    pub group: [u32; 3],
    pub thread: usize,
    /// From the kernel's entry point.
    pub offset: usize,
    pub instruction: String,
}

#[derive(Debug, Error)]
pub enum Error {
    #[error("kernel {kernel}, {source}")]
    Kernel { kernel: String, source: Box<FaultInThread> },
    #[error("kernel {kernel}: {source}")]
    Launch { kernel: String, source: Fault },
    #[error("GPU command {header:#010x}: {source}")]
    Command { header: u32, source: Fault },
    #[error("the disassembler gave {lines} lines for {instructions} instructions")]
    Listing { lines: usize, instructions: usize },
    #[error("there is no emulator for the chip `{0}`")]
    Chip(String),
    #[error("the CPU lacks AVX2, FMA or F16C")]
    Cpu,
    #[error("{0} must be a whole number")]
    Setting(&'static str),
    #[error("cannot write the report: {0}")]
    Report(#[from] std::io::Error),
    #[error(transparent)]
    Library(#[from] libloading::Error),
    #[error("{0} failed with {1:#x}")]
    Call(&'static str, u32),
}

/// A program could go on after a lost device, and a test then pass. So an error ends the process.
pub fn or_exit<T>(result: Result<T, Error>) -> T {
    result.unwrap_or_else(|error| {
        eprintln!("xe-emulator: {error}");
        // SAFETY: it has no conditions. The exit handlers are skipped, since they would wait for the GPU.
        unsafe { libc::_exit(EXIT_STATUS) }
    })
}
