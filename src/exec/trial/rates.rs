//! Measures the device itself: how fast it reads, multiplies and launches.
//!
//! Devices differ by orders of magnitude, so each problem grows until it takes long enough, or is as large as is
//! useful. Times are the host's, and the shortest counts.

use super::formats::{self, Random};
use super::{Bench, lone_node};
use crate::driver::Gpu;
use crate::error::Result;
use crate::ggml::{Location, Node, Tensor, Type};
use crate::memory::Rows;
use ggml_sycl_diagnosis::Bandwidth;
use std::time::Instant;

/// In seconds. Against this, submitting and waiting cost little.
const LONG_ENOUGH: f64 = 0.05;
const TIMINGS: usize = 3;
/// Far more than any GPU's caches hold.
const MOST_BYTES_READ: u64 = 1 << 30;
const ROW_LENGTH: u64 = 4096;
const LARGEST_MATRIX_SIDE: u64 = 4096;
/// About as many as a token takes.
const LAUNCHES_IN_A_LIST: usize = 500;

impl Bench<'_> {
    /// `room` is the most that may be allocated.
    pub fn bandwidth(&mut self, room: u64) -> Result<Bandwidth> {
        let (mut rows, most_rows) = (1024, MOST_BYTES_READ.min(room) / (2 * ROW_LENGTH));
        loop {
            let seconds = self.time_matmul(ROW_LENGTH, rows, 1)?;
            if seconds >= LONG_ENOUGH || 2 * rows > most_rows {
                let bytes = (2 * ROW_LENGTH * rows) as f64;
                return Ok(Bandwidth { reading: bytes / seconds, copying: bytes / self.time_copy(rows / 2)? });
            }
            rows *= if 4 * rows <= most_rows { 4 } else { 2 };
        }
    }

    /// Operations a second in a square matmul of F16, where a multiply-add is two.
    pub fn matmul_rate(&mut self) -> Result<f64> {
        let mut side = LARGEST_MATRIX_SIDE / 16;
        loop {
            let seconds = self.time_matmul(side, side, side)?;
            // The next takes 64 times as long.
            if seconds >= LONG_ENOUGH / 8.0 || side == LARGEST_MATRIX_SIDE {
                return Ok(2.0 * side.pow(3) as f64 / seconds);
            }
            side *= 4;
        }
    }

    /// Seconds for a launch that has next to nothing to do, and waits for the one before.
    pub fn launch_cost(&mut self) -> Result<f64> {
        self.with_buffer(256, |bench, start| {
            let values = Tensor::contiguous(Type::F32, [64, 1, 1, 1], start);
            bench.memory.fill(values.range(), 0)?;
            bench.time(lone_node("SQR", values, &[values]), LAUNCHES_IN_A_LIST)
        })
    }

    /// Of this many rows of F16.
    fn time_copy(&mut self, rows: u64) -> Result<f64> {
        self.with_buffer(2 * 2 * ROW_LENGTH * rows, |bench, start| {
            let source = bench.random_matrix(Type::F16, [ROW_LENGTH, rows], start)?.range();
            shortest_time(bench.gpu, || bench.memory.copy(source.end, source.clone()))
        })
    }

    fn time_matmul(&mut self, k: u64, rows: u64, columns: u64) -> Result<f64> {
        let size = 2 * k * rows + 4 * k * columns + 4 * rows * columns;
        self.with_buffer(size, |bench, start| {
            let weights = bench.random_matrix(Type::F16, [k, rows], start)?;
            let input = bench.random_matrix(Type::F32, [k, columns], weights.range().end)?;
            let result = Tensor::contiguous(Type::F32, [rows, columns, 1, 1], input.range().end);
            let node = lone_node("MUL_MAT", result, &[weights, input]);
            let repeats = (LONG_ENOUGH / bench.time(node.clone(), 1)?) as usize;
            bench.time(node, repeats.clamp(1, 32))
        })
    }

    /// Constants would flatter a GPU: it compresses them in memory, and multiplies zeros with less power.
    fn random_matrix(&mut self, kind: Type, [k, rows]: [u64; 2], start: Location) -> Result<Tensor> {
        const DISTINCT_VALUES: u64 = 1 << 16;
        let (matrix, mut random) = (Tensor::contiguous(kind, [k, rows, 1, 1], start), Random(0));
        let values = DISTINCT_VALUES.min(matrix.elements());
        let bytes: Vec<_> = (0..values).flat_map(|_| formats::random_block(kind, 1.0, &mut random)).collect();
        let (mut filled, size) = (bytes.len() as u64, matrix.range().end - start);
        self.memory.write(Rows::single(start, filled), &bytes)?;
        while filled < size {
            let more = filled.min(size - filled);
            self.memory.copy(start + filled, start..start + more)?;
            filled += more;
        }
        Ok(matrix)
    }

    /// Seconds for the node, when it is recorded so many times in a row.
    fn time(&mut self, node: Node, repeats: usize) -> Result<f64> {
        let calls = self.bind(&[node])?;
        let calls = calls.iter().cycle().take(repeats * calls.len()).cloned().collect();
        let mut recording = self.gpu.record(&self.memory.kernels.launches(calls)?)?;
        Ok(shortest_time(self.gpu, || recording.replay())? / repeats as f64)
    }
}

/// Seconds from queuing some work to its end.
fn shortest_time(gpu: &Gpu, mut queue: impl FnMut() -> Result<()>) -> Result<f64> {
    gpu.finish()?;
    let mut shortest = f64::INFINITY;
    for _ in 0..TIMINGS {
        let start = Instant::now();
        queue()?;
        gpu.finish()?;
        shortest = shortest.min(start.elapsed().as_secs_f64());
    }
    Ok(shortest)
}
