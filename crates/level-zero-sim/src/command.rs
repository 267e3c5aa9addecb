//! Commands that have passed every check. Their addresses are those of the bytes, not those the application sees.

use std::sync::Arc;

use crate::cpu::CpuKernel;

#[derive(Clone)]
pub enum Command {
    Copy { destination: Location, source: Location, bytes: usize },
    CopyFromPeer { destination: Location, source: Location, bytes: usize, damage: Option<Damage> },
    Timestamp { destination: Location },
    Fill { destination: Location, pattern: Box<[u8]>, bytes: usize },
    Launch(Launch),
}

#[derive(Clone, Copy)]
pub enum Damage {
    SecondHalf,
    /// Whatever the source keeps compressed.
    Compressible,
}

#[derive(Clone)]
pub struct Launch {
    pub name: Arc<str>,
    pub kernel: CpuKernel,
    pub arguments: Vec<Argument>,
    pub group_size: [usize; 3],
    pub global_size: [usize; 3],
}

#[derive(Clone)]
pub enum Argument {
    Pointer(usize),
    Value(Arc<[u8]>),
    /// So many bytes of local memory.
    Local(usize),
}

#[derive(Clone, Copy)]
pub struct Location {
    pub address: usize,
    pub kind: MemoryKind,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum MemoryKind {
    /// From `zeMemAllocDevice`.
    Device,
    /// From `zeMemAllocHost`.
    Host,
    /// Any other memory of the process.
    Plain,
}
