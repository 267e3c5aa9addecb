//! Runs kernels that the unit tests write as text, for Xe2. Each instruction counts as 16 bytes.

use crate::error::Fault;
use crate::execute::{Dispatch, GroupTrace, Worker};
use crate::isa::{Isa, Program};
use crate::memory::{Memory, Span};
use std::collections::BTreeMap;

/// Where the buffer is. `r1` has the local ids, and `r2.0:uq` this address.
pub const BUFFER: u64 = 0x10000;
pub const SIGNAL: &str = "(W) mov (1|M0) r100.2<1>:ud 0x0:ud
    (W) mov (2|M0) r100.10<1>:ub r0.11<0;1,0>:ub
    (W) send.gtwy (1|M0) null r100 null:0 0x0 0x02000004";
pub const WAIT: &str = "(W) sync.bar 0x0";
const KEEP_DENORMALS: &str = "(W) or (1|M0) cr0.0<1>:ud cr0.0<0;1,0>:ud 0x4C0:uw";
const END: &str = "(W) send.gtwy (1|M0) null r127 null:0 0x0 0x02000010 {EOT}";

pub struct Kernel {
    pub program: Program,
    pub dispatch: Dispatch,
}

impl Kernel {
    pub fn new(text: &str, threads: usize) -> Self {
        let text = format!("{KEEP_DENORMALS}\n{text}\n{END}");
        let offsets: Vec<_> = (0..=text.lines().count()).map(|index| 16 * index).collect();
        let dispatch = Dispatch {
            groups: [1; 3],
            group_size: [16 * threads as u32, 1, 1],
            threads,
            simd: 16,
            last_channels: u32::MAX,
            local_ids: 1,
            walk_order: [0, 1, 2],
            inline_data: Some([BUFFER as u32, 0, 0, 0, 0, 0, 0, 0]),
            registers: 128,
            slm_bytes: 1024,
            ..Dispatch::default()
        };
        Self { program: Program::parse(&text, &offsets, Isa::Xe2).unwrap(), dispatch }
    }

    pub fn run(&self, buffer: &mut [u32]) -> Result<GroupTrace, Fault> {
        let span = Span { address: BUFFER, bytes: size_of_val(buffer) as u64, memory: buffer.as_mut_ptr().cast() };
        // SAFETY: the buffer is borrowed for as long as the memory lives.
        let memory = unsafe { Memory::new(&[span], &BTreeMap::new()) };
        Worker::new(0).unwrap().run(&self.program, &self.dispatch, &memory, 0, true).map_err(|error| error.fault)
    }
}
