//! Turns off loop unrolling, which SPIR-V only hints at. The CPU runtime takes minutes to compile an unrolled tile of
//! matrix builtins, and a second for the same tile as loops.

use spirv::{LoopControl, Op};

const HEADER_WORDS: usize = 5;
/// In `OpLoopMerge`, after the opcode and two labels.
const CONTROL_WORD: usize = 3;

/// The same module, which must be valid, with no loop unrolled.
pub fn without_unrolling(spirv: &[u8]) -> Vec<u8> {
    let mut words: Vec<u32> = spirv.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect();
    let mut index = HEADER_WORDS;
    while let Some(&first) = words.get(index) {
        if first & 0xffff == Op::LoopMerge as u32 && words[index + CONTROL_WORD] == LoopControl::UNROLL.bits() {
            words[index + CONTROL_WORD] = LoopControl::DONT_UNROLL.bits();
        }
        index += (first >> 16) as usize;
    }
    words.into_iter().flat_map(u32::to_le_bytes).collect()
}
