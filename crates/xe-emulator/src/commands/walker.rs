//! `COMPUTE_WALKER`, the command that launches a kernel.

use super::{Launch, State};
use crate::bits;
use crate::error::Fault;
use crate::execute::Dispatch;
use crate::isa::Isa;

const WALK_ORDERS: [[usize; 3]; 6] = [[0, 1, 2], [0, 2, 1], [1, 0, 2], [2, 0, 1], [1, 2, 0], [2, 1, 0]];
const SLM_KIB: [usize; 12] = [0, 1, 2, 4, 8, 16, 32, 64, 24, 48, 96, 128];

pub fn decode(words: &[u32], state: &State, isa: Isa) -> Result<Launch, Fault> {
    let unknown = |what: &str| Fault::Unknown(format!("a launch with {what}"));
    // Xe2 has one more word before the interface descriptor.
    let (descriptor, inline_data) = match (isa, words.len()) {
        (Isa::XeHpg, 39) => (&words[18..], &words[31..]),
        (Isa::Xe2, 40) => (&words[19..], &words[32..]),
        _ => return Err(unknown("this length")),
    };
    let (flags, arguments) = (words[4], words[3] & !63);
    if bits(words[0], 8, 3) != 0 {
        return Err(unknown("a predicate, partitions or a grid in registers"));
    } else if bits(flags, 19, 3) != 0 {
        return Err(unknown("tiled local ids"));
    } else if bits(descriptor[5], 22, 2) != 0 || bits(descriptor[2], 16, 1) != 0 {
        return Err(unknown("another float mode"));
    }

    let generates_ids = bits(flags, 29, 1) == 1;
    let first_group = [words[10], words[11], words[12]];
    let dispatch = Dispatch {
        first_group,
        groups: [0, 1, 2].map(|axis| words[7 + axis].saturating_sub(first_group[axis])),
        group_size: [0, 10, 20].map(|lowest| bits(words[6], lowest, 10) + 1),
        threads: bits(descriptor[5], 0, 10) as usize,
        simd: 8 << bits(flags, 30, 2),
        last_channels: words[5],
        local_ids: if generates_ids { bits(flags, 26, 3).count_ones() as usize } else { 0 },
        walk_order: *WALK_ORDERS.get(bits(flags, 22, 3) as usize).ok_or_else(|| unknown("this walk order"))?,
        inline_data: inline_data.try_into().ok().filter(|_| bits(flags, 25, 1) == 1),
        arguments: arguments..arguments + bits(words[2], 0, 17),
        binding_table: bits(descriptor[4], 5, 16) << 5,
        registers: if state.has_large_registers { 256 } else { 128 },
        slm_bytes: SLM_KIB.get(bits(descriptor[5], 16, 5) as usize).ok_or_else(|| unknown("this much SLM"))? << 10,
        scratch_bytes: 0,
        heaps: state.heaps,
    };
    let entry = state.heaps.instructions + u64::from(descriptor[0] & !63);
    Ok(Launch { entry, dispatch, scratch_surface: state.scratch_surface })
}
