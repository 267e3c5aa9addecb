//! Reads bytes in ggml's layout without changing the one that they have.

use super::layouts::{Direction, reorder_call, rows_in_strips};
use super::staging::SLOT_BYTES;
use super::{Addresses, Memory, Scratch};
use crate::driver::DeviceSpan;
use crate::error::Result;
use crate::ggml::Location;
use crate::kernels::kernel::block::STRIP_ROWS;
use std::ops::Range;
use tracing::debug;

impl Memory {
    /// Waits for all queued work. Reordered strips are restored in scratch, which must have room for all in the range.
    pub fn peek(&mut self, range: Range<Location>) -> Result<Vec<u8>> {
        let mut bytes = self.download(self.raw(&range)?)?;
        for tensor in self.layouts.reordered_in(&range) {
            let strip_bytes = STRIP_ROWS * tensor.row_bytes();
            let start = range.start.max(tensor.location);
            let end = range.end.min(tensor.location + rows_in_strips(&tensor) * tensor.row_bytes());
            if start >= end {
                continue;
            }
            let skipped = (start - tensor.location) % strip_bytes;
            let size = (skipped + end - start).next_multiple_of(strip_bytes);
            let strips = self.raw(&(start - skipped..start - skipped + size))?;
            let scratch = self.scratch(Scratch::Transfers, size)?;
            debug!("peeking at {size} bytes of {tensor:?}");
            self.kernels.run(reorder_call(&tensor, scratch, strips, Direction::ToPlain))?;
            let restored = self.download(scratch.part(skipped, end - start))?;
            bytes[(start - range.start) as usize..][..restored.len()].copy_from_slice(&restored);
        }
        Ok(bytes)
    }

    /// Cuts a range where one buffer follows another without a gap.
    pub fn split_by_buffer(&self, range: Range<Location>) -> Vec<Range<Location>> {
        let (mut parts, mut start) = (Vec::new(), range.start);
        for (&next, _) in self.buffers.range(range.start + 1..range.end) {
            parts.push(start..next);
            start = next;
        }
        parts.push(start..range.end);
        parts
    }

    /// Waits for all queued work, and gives a span's contents as they are.
    pub fn download(&mut self, span: DeviceSpan) -> Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(span.size() as usize);
        for (_, piece) in span.chunks(SLOT_BYTES) {
            self.staging.download(&mut self.pinned_pool, piece, |slot| bytes.extend_from_slice(slot))?;
        }
        Ok(bytes)
    }
}
