//! Turns off loop unrolling, which SPIR-V only hints at. The CPU runtime takes minutes to compile an unrolled tile of
//! matrix builtins, and a second for the same tile as loops.

use spirv::{LoopControl, Op};
use spirv_words::Module;

/// In `OpLoopMerge`, after two labels.
const CONTROL_OPERAND: usize = 2;

/// The same module, which must be valid, with no loop unrolled.
pub fn without_unrolling(spirv: &[u8]) -> Vec<u8> {
    let module = Module::read(spirv).expect("the module has been read before");
    let mut rolled = Module { words: module.words.clone() };
    for merge in module.instructions().filter(|instruction| instruction.op == Some(Op::LoopMerge)) {
        if merge.operands[CONTROL_OPERAND] == LoopControl::UNROLL.bits() {
            rolled.words[merge.operands_start + CONTROL_OPERAND] = LoopControl::DONT_UNROLL.bits();
        }
    }
    rolled.to_bytes()
}
