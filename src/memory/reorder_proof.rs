//! Proves the kernels that reorder a format and restore it, before they touch a weight: a round trip must give back
//! every byte. They never look at what they move, so random bytes prove more than real weights would.

use super::layouts::{Direction, reorder_call};
use super::staging::SLOT_BYTES;
use super::{Addresses, Memory, Scratch};
use crate::driver::DeviceSpan;
use crate::error::Result;
use crate::ggml::Tensor;
use crate::kernels::kernel::block::STRIP_ROWS;
use crate::kernels::{Call, Verdict};
use tracing::warn;
use xxhash_rust::xxh3::xxh3_64;

/// Together these take several work-groups, and leave the last one partly empty.
const STRIPS: u64 = 3;
const ROW_BLOCKS: u64 = 7;

/// From the first third of `scratch` to the second, and from there to the last.
fn round_trip(tensor: &Tensor, scratch: DeviceSpan) -> [Call; 2] {
    let size = scratch.size() / 3;
    let [plain, reordered, restored] = [0, 1, 2].map(|index| scratch.part(index * size, size));
    [
        reorder_call(tensor, reordered, plain, Direction::ToReordered),
        reorder_call(tensor, restored, reordered, Direction::ToPlain),
    ]
}

impl Memory {
    /// Whether weights in this tensor's format may be reordered.
    pub(super) fn prove_reordering(&mut self, weights: &Tensor) -> Result<bool> {
        let kind = weights.kind;
        let tensor = Tensor::contiguous(kind, [ROW_BLOCKS * kind.block_values(), STRIPS * STRIP_ROWS, 1, 1], 0);
        let size = tensor.range().end;
        let calls = round_trip(&tensor, DeviceSpan::imagined(0..3 * size));
        self.kernels.build(calls.iter())?;

        if calls.iter().any(|call| self.kernels.verdict(&call.variant) == Verdict::Unproven) {
            let verdict = if self.survives_round_trip(&tensor)? { Verdict::Passed } else { Verdict::Failed };
            for call in &calls {
                self.kernels.set_verdict(&call.variant, verdict);
            }
        }
        let has_passed = calls.iter().all(|call| self.kernels.verdict(&call.variant) == Verdict::Passed);
        if !has_passed && self.warnings.insert(kind.name()) {
            let name = kind.name();
            warn!("the kernel reorder computes wrongly, so {name} weights stay plain; try another driver version");
        }
        Ok(has_passed)
    }

    fn survives_round_trip(&mut self, tensor: &Tensor) -> Result<bool> {
        let size = tensor.range().end;
        let original: Vec<_> = (0..size).map(|index| xxh3_64(&index.to_le_bytes()) as u8).collect();
        let scratch = self.scratch(Scratch::Transfers, 3 * size)?;
        self.gpu.fill(scratch, 0)?;
        for (offset, piece) in scratch.part(0, size).chunks(SLOT_BYTES) {
            let bytes = &original[offset as usize..][..piece.size() as usize];
            self.staging.upload(&mut self.pinned_pool, piece, |slot| slot.copy_from_slice(bytes))?;
        }
        for call in round_trip(tensor, scratch) {
            self.kernels.run(call)?;
        }
        Ok(self.download(scratch.after(2 * size))? == original)
    }
}
