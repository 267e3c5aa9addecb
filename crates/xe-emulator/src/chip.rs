//! The GPUs, as far as occupancy and the timing model need them. `docs/emulator.md` says where the numbers are from.

use crate::execute::Dispatch;
use crate::isa::Isa;

const THREADS_PER_ENGINE: usize = 8;
const SLM_BYTES_PER_CORE: usize = 128 << 10;

pub struct Chip {
    /// As in xeshim.
    pub name: &'static str,
    pub isa: Isa,
    pub cores: usize,
    pub gigahertz: f64,
    /// A core's L1 and SLM share these.
    pub l1_bytes: usize,
    pub l2_bytes: usize,
    /// As rated.
    pub gigabytes_per_second: f64,
}

const fn chip(name: &'static str, isa: Isa, cores: usize, gigahertz: f64, caches: [usize; 2], rated: f64) -> Chip {
    Chip { name, isa, cores, gigahertz, l1_bytes: caches[0], l2_bytes: caches[1], gigabytes_per_second: rated }
}

pub const CHIPS: [Chip; 5] = [
    chip("bmg", Isa::Xe2, 20, 2.85, [256 << 10, 18 << 20], 456.0),
    chip("b70", Isa::Xe2, 32, 2.8, [256 << 10, 24 << 20], 608.0),
    chip("lnl", Isa::Xe2, 8, 2.05, [192 << 10, 8 << 20], 136.0),
    chip("dg2", Isa::XeHpg, 32, 2.1, [192 << 10, 16 << 20], 560.0),
    chip("mtl", Isa::XeHpg, 8, 2.25, [192 << 10, 4 << 20], 120.0),
];

impl Chip {
    /// Vector engines. Xe2 has half as many, each twice as wide.
    pub fn engines_per_core(&self) -> usize {
        match self.isa {
            Isa::XeHpg => 16,
            Isa::Xe2 => 8,
        }
    }

    /// A kernel with twice the registers has half the threads.
    pub fn thread_slots_per_core(&self, dispatch: &Dispatch) -> usize {
        self.engines_per_core() * THREADS_PER_ENGINE * 128 / dispatch.registers
    }

    pub fn groups_per_core(&self, dispatch: &Dispatch) -> usize {
        let by_slm = SLM_BYTES_PER_CORE.checked_div(dispatch.slm_bytes).unwrap_or(usize::MAX);
        by_slm.min(self.thread_slots_per_core(dispatch) / dispatch.threads)
    }
}
