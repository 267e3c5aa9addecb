//! The commands that copy, and that set up and launch kernels. Intel's driver has their layouts in generated headers.

mod blit;
mod heaps;
mod walker;

pub use heaps::{Heaps, Surface};

use crate::bits;
use crate::error::Fault;
use crate::execute::Dispatch;
use crate::isa::{Isa, Program};
use crate::memory::{ADDRESS_MASK, Memory};

const COPY_ENGINE: u32 = 2;

// Commands of the compute pipeline, by bits 16 to 31 of their first word.
const STATE_BASE_ADDRESS: u32 = 0x6101;
const STATE_COMPUTE_MODE: u32 = 0x6105;
const CFE_STATE: u32 = 0x7200;
const COMPUTE_WALKER: u32 = 0x7208;
const BINDING_TABLE_POOL_ALLOC: u32 = 0x7919;
/// They concern caches, preemption, ray tracing and the 3D pipeline.
const WITHOUT_EFFECT: [u32; 8] = [0x6003, 0x6102, 0x6106, 0x6109, 0x610b, 0x680b, 0x6904, 0xac00];

/// What a queue remembers from one command to the next.
#[derive(Default)]
pub struct State {
    heaps: Heaps,
    has_large_registers: bool,
    /// Its offset in the surface heap.
    scratch_surface: Option<u64>,
}

pub struct Launch {
    pub entry: u64,
    dispatch: Dispatch,
    scratch_surface: Option<u64>,
}

impl Launch {
    /// The driver sets up scratch for a whole list, but maps its surface only before the first kernel that uses it.
    pub fn dispatch(self, program: &Program, memory: &Memory) -> Result<Dispatch, Fault> {
        let mut dispatch = self.dispatch;
        if let Some(offset) = self.scratch_surface.filter(|_| program.uses_scratch) {
            dispatch.scratch_bytes = dispatch.heaps.scratch_bytes(memory, offset)?;
        }
        if program.registers > dispatch.registers { Err(Fault::Registers(dispatch.registers)) } else { Ok(dispatch) }
    }
}

fn address_at(words: &[u32]) -> u64 {
    (u64::from(words[0]) | u64::from(words[1]) << 32) & ADDRESS_MASK
}

impl State {
    pub fn apply(&mut self, words: &[u32], memory: &Memory, isa: Isa) -> Result<Option<Launch>, Fault> {
        match bits(words[0], 16, 16) {
            _ if bits(words[0], 29, 3) == COPY_ENGINE => blit::run(words, memory)?,
            COMPUTE_WALKER => return walker::decode(words, self, isa).map(Some),
            STATE_BASE_ADDRESS => {
                let Heaps { general, surfaces, instructions, bindless, .. } = &mut self.heaps;
                for (base, word) in [(general, 1), (surfaces, 4), (instructions, 10), (bindless, 16)] {
                    let is_changed = bits(words[word], 0, 1) == 1;
                    *base = if is_changed { address_at(&words[word..]) & !0xfff } else { *base };
                }
            }
            BINDING_TABLE_POOL_ALLOC => self.heaps.binding_tables = address_at(&words[1..]) & !0xfff,
            // The upper half of the word says which bits of the lower count.
            STATE_COMPUTE_MODE if bits(words[1], 31, 1) == 1 => self.has_large_registers = bits(words[1], 15, 1) == 1,
            STATE_COMPUTE_MODE => {}
            CFE_STATE => self.scratch_surface = Some(u64::from(bits(words[1], 10, 22)) << 6).filter(|at| *at != 0),
            command if WITHOUT_EFFECT.contains(&command) => {}
            _ => return Err(Fault::Unknown("this command".into())),
        }
        Ok(None)
    }
}
