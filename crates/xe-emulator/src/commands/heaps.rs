//! The driver's heaps, and the surfaces in them. A surface is a buffer that a kernel names instead of an address.

use super::address_at;
use crate::bits;
use crate::error::Fault;
use crate::memory::Memory;

/// The address of each.
#[derive(Clone, Copy, Default)]
pub struct Heaps {
    pub general: u64,
    pub surfaces: u64,
    pub instructions: u64,
    pub bindless: u64,
    pub binding_tables: u64,
}

pub struct Surface {
    pub base: u64,
    pub size: u64,
}

type SurfaceState = [u32; 16];

fn buffer(state: SurfaceState) -> Result<Surface, Fault> {
    const BUFFER: u32 = 4;
    if bits(state[0], 29, 3) != BUFFER {
        return Err(Fault::Unknown("a surface that is no buffer".into()));
    }
    // The size is spread over the fields for an image's width, height and depth.
    let last_byte = bits(state[2], 0, 7) | bits(state[2], 16, 14) << 7 | bits(state[3], 21, 11) << 21;
    Ok(Surface { base: address_at(&state[8..]), size: u64::from(last_byte) + 1 })
}

impl Heaps {
    pub fn bound_surface(&self, memory: &Memory, table: u32, index: u8) -> Result<Surface, Fault> {
        let offset: u32 = memory.read(self.binding_tables + u64::from(table) + 4 * u64::from(index))?;
        buffer(memory.read(self.surfaces + u64::from(offset & !63))?)
    }

    pub fn bindless_surface(&self, memory: &Memory, offset: u32) -> Result<Surface, Fault> {
        buffer(memory.read(self.bindless + u64::from(offset & !63))?)
    }

    /// The pitch of the scratch surface is what each thread has.
    pub fn scratch_bytes(&self, memory: &Memory, offset: u64) -> Result<usize, Fault> {
        let state: SurfaceState = memory.read(self.surfaces + offset)?;
        Ok(bits(state[3], 0, 18) as usize + 1)
    }
}
