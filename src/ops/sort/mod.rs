//! ARGSORT and TOP_K, on rows of any length.

mod argsort;
mod top_k;

pub use argsort::Argsort;
pub use top_k::top_k;

use super::*;
use crate::memory::Scratch;

/// Rows are taken in batches whose scratch stays below this, unless one row needs more.
const MAX_BATCH_BYTES: u64 = 64 << 20;

/// Adjacent rows that go through all their passes together.
struct Batch {
    first_row: u64,
    n_rows: u64,
}

fn batches(all_rows: u64, scratch_bytes_per_row: u64) -> impl Iterator<Item = Batch> {
    let batch_rows = match scratch_bytes_per_row {
        0 => all_rows,
        bytes => (MAX_BATCH_BYTES / bytes).max(1),
    };
    let batch = move |first_row| Batch { first_row, n_rows: batch_rows.min(all_rows - first_row) };
    (0..all_rows).step_by(batch_rows as usize).map(batch)
}

/// Two buffers in scratch, so that each pass can read what the one before it wrote.
#[derive(Clone, Copy)]
struct PingPong([DeviceSpan; 2]);

impl PingPong {
    fn new(binder: &mut Binder, bytes_each: u64) -> Result<Self> {
        let both = binder.scratch(Scratch::Partials, 2 * bytes_each)?;
        Ok(Self([both.part(0, bytes_each), both.part(bytes_each, bytes_each)]))
    }

    fn written_by(self, pass: u32) -> DeviceSpan {
        self.0[pass as usize % 2]
    }
}
