//! TOP_K. ggml leaves the order of its result open, so it need not sort.

use super::*;
use crate::kernels::kernel::top_k::{MAX_CHUNK_LENGTH, N_BINS};

/// Up to this length, sorting a row is quicker than selecting from it.
const MAX_SORTED_LENGTH: u64 = 256;

pub fn top_k(node: &Node) -> Selection<Operation> {
    let ([src0], dst) = (operands(node, 1, 0)?, node.result);
    let sort = Argsort::new(src0, dst, true)?;
    let (row_length, k) = (src0.shape[0], dst.shape[0]);
    // Selecting in several passes pays only if each drops at least half of a chunk.
    let selection_pays = row_length <= MAX_CHUNK_LENGTH || k <= MAX_CHUNK_LENGTH / 2;
    if row_length > MAX_SORTED_LENGTH && selection_pays {
        unfused(move |binder| RadixSelect { src0, dst }.bind(binder))
    } else {
        unfused(move |binder| sort.bind(binder))
    }
}

/// Passes in which each chunk of a row keeps its `k` largest elements as candidates, until one chunk is left.
struct RadixSelect {
    src0: Tensor,
    dst: Tensor,
}

/// One launch over a batch of rows.
struct Pass {
    /// What the pass before has chosen. The first pass takes the whole rows.
    candidates: Option<DeviceSpan>,
    row_length: u64,
    chunk_length: u64,
    dst: DeviceSpan,
    dst_row_length: u64,
}

impl RadixSelect {
    fn k(&self) -> u64 {
        self.dst.shape[0]
    }

    /// In all passes but the last. Shorter chunks keep more cores busy, but leave more candidates.
    fn chunk_length(&self) -> u64 {
        if self.k() <= 128 { MAX_CHUNK_LENGTH / 2 } else { MAX_CHUNK_LENGTH }
    }

    /// What such a pass leaves of a row.
    fn n_candidates(&self, row_length: u64) -> u64 {
        row_length / self.chunk_length() * self.k() + self.k().min(row_length % self.chunk_length())
    }

    fn bind(&self, binder: &mut Binder) -> Result<()> {
        let (full_length, chunk_length) = (self.src0.shape[0], self.chunk_length());
        let row_bytes = if full_length > chunk_length { 4 * self.n_candidates(full_length) } else { 0 };

        for batch in batches(self.src0.rows(), 2 * row_bytes) {
            let (mut row_length, mut candidates, mut n_passes) = (full_length, None, 0);
            while row_length > MAX_CHUNK_LENGTH {
                let dst = PingPong::new(binder, batch.n_rows * row_bytes)?.written_by(n_passes);
                let dst_row_length = self.n_candidates(row_length);
                self.push(&batch, Pass { candidates, row_length, chunk_length, dst, dst_row_length }, binder)?;
                row_length = dst_row_length;
                candidates = Some(dst);
                n_passes += 1;
            }
            let dst = binder.span(&self.dst)?.after(4 * batch.first_row * self.k());
            let last = Pass { candidates, row_length, chunk_length: row_length, dst, dst_row_length: self.k() };
            self.push(&batch, last, binder)?;
        }
        Ok(())
    }

    fn push(&self, batch: &Batch, pass: Pass, binder: &mut Binder) -> Result<()> {
        let n_chunks = pass.row_length.div_ceil(pass.chunk_length);
        let [_, ne1, ne2, ne3] = self.src0.shape;
        let arguments = kernel::TopK {
            src0: binder.strided(&self.src0)?,
            candidates: pass.candidates,
            dst: pass.dst,
            row_length: pass.row_length,
            chunk_length: pass.chunk_length,
            k: self.k(),
            dst_row_length: pass.dst_row_length,
            first_row: batch.first_row,
            chunks: Extent([n_chunks, ne1, ne2, ne3]),
        };
        let consts = kernel::TopKConsts { has_candidates: pass.candidates.is_some() };
        binder.push(arguments.launch(consts, Grid::linear(n_chunks * batch.n_rows, N_BINS)))
    }
}
