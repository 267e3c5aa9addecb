//! Some elements of a step's results as the CPU computes them, and their comparison with the device's.

use crate::error::Result;
use crate::exec::binding::{Binding, BoundStep};
use crate::exec::reference::{
    Arithmetic, Coordinates, Estimate, Inputs, Reference, coordinates_of, outputs_of_delta_net,
};
use crate::ggml::{Node, Tensor};
use crate::kernels::Kernel;
use crate::kernels::kernel::q8_1::{Q8_1_BYTES, Q8_1_TILE_COLUMNS, Q8_1_VALUES};
use crate::memory::Memory;
use crate::ops::QuantizedResult;

/// Of each result. A smaller one is compared whole.
const MAX_ELEMENTS: usize = 2048;
const MIN_ELEMENTS_IN_A_COLUMN: usize = 16;
/// In the units of [`Inputs::cost`], for all of a step's results. Beyond it no further column is begun. The first
/// of each, which brings in the inputs, does not count.
const BUDGET: u64 = 32 << 20;
/// The rows of a long column that are candidates: those of the first tile, of the last, and some strips between.
const FIRST_ROWS: u64 = 128;
const LAST_ROWS: u64 = 64;
const MIDDLE_STRIPS: u64 = 4;
const STRIP_ROWS: u64 = 16;

/// Four of these are -1.7e38, which shows in a result that the kernel has skipped.
const POISON: u8 = 0xfe;
/// An error of this share of a result's largest element is harmless, and covers what underflows after a common gain.
const NEGLIGIBLE: f64 = 1e-6;
/// An input proves a step if at least one in so many elements of a result would show a wrong product.
const TELLING_ONE_IN: usize = 8;

pub enum Finding {
    Right,
    /// No element is wrong, but too few could have been: the input is zero, masked or not finite, or a chain hides the
    /// product.
    Inconclusive,
    /// With the first wrong element, in words.
    Wrong(String),
}

pub struct Sample {
    results: Vec<Expected>,
    /// Those that the step reads from memory.
    pub sources: Vec<Tensor>,
}

struct Expected {
    op: &'static str,
    tensor: Tensor,
    /// Where the step also writes it in Q8_1.
    quantized: Option<QuantizedResult>,
    elements: Vec<(Coordinates, Estimate)>,
}

fn is_telling(estimate: &Estimate) -> bool {
    !estimate.allows(estimate.without_products)
}

fn candidate_rows(n_rows: u64) -> Vec<u64> {
    if n_rows <= FIRST_ROWS + MIDDLE_STRIPS * STRIP_ROWS + LAST_ROWS {
        return (0..n_rows).rev().collect();
    }
    let mut rows: Vec<_> = (0..FIRST_ROWS).collect();
    let strips_between = (n_rows - FIRST_ROWS - LAST_ROWS) / STRIP_ROWS;
    for index in 0..MIDDLE_STRIPS {
        let first = FIRST_ROWS + strips_between * (2 * index + 1) / (2 * MIDDLE_STRIPS) * STRIP_ROWS;
        rows.extend(first..first + STRIP_ROWS);
    }
    rows.extend(n_rows - LAST_ROWS..n_rows);
    rows.reverse();
    rows
}

/// The elements to compare, column by column, in an order in which any first few are spread well. A wrong variant is
/// wrong at some places of every tile, or in the tiles at an edge, so it begins with the last element.
fn columns_to_compare(shape: [u64; 4]) -> Vec<Vec<Coordinates>> {
    let n_columns = shape[1] * shape[2] * shape[3];
    let is_small = shape[0] * n_columns <= MAX_ELEMENTS as u64;
    let rows = if is_small { (0..shape[0]).rev().collect() } else { candidate_rows(shape[0]) };
    let in_a_column = (MAX_ELEMENTS / n_columns as usize).max(MIN_ELEMENTS_IN_A_COLUMN).min(rows.len());
    // This prime exceeds every dimension, so its multiples reach every column before they repeat.
    const PRIME: u64 = 2_654_435_761;

    let mut columns = Vec::new();
    for turn in 0..(MAX_ELEMENTS / in_a_column).min(n_columns as usize) {
        let column = n_columns - 1 - turn as u64 * PRIME % n_columns;
        let first = coordinates_of(column * shape[0], shape);
        let row = |index: usize| rows[(index * rows.len() / in_a_column + turn) % rows.len()];
        columns.push((0..in_a_column).map(|index| [row(index), first[1], first[2], first[3]]).collect());
    }
    columns
}

impl Sample {
    /// All steps before this one must be queued, and this one not yet, since it may overwrite its sources.
    pub fn before(step: &BoundStep, binding: &Binding, memory: &mut Memory) -> Result<Self> {
        let nodes: Vec<&Node> = step.step.nodes().iter().map(|node| &binding.nodes[*node]).collect();
        let stored_part = |node: &Node| match node.result {
            whole if step.step.stores(&whole) => Some(whole),
            // Its snapshots go straight to a cache.
            _ => (node.op == "GATED_DELTA_NET").then(|| outputs_of_delta_net(node)),
        };
        let stored = Vec::from_iter((0..nodes.len()).filter_map(|index| Some((index, stored_part(nodes[index])?))));
        let calls = binding.calls_of(step);
        let kernels = || calls.iter().map(|call| call.variant.kernel);
        let arithmetic = Arithmetic {
            uses_matrix_units: kernels()
                .any(|kernel| kernel.multiplies_half_floats() || kernel == Kernel::FlashAttnTile),
            heeds_hadamard_hint: kernels().any(|kernel| kernel == Kernel::Hadamard),
        };

        let mut read = |range| memory.peek(range);
        let mut reference = Reference::new(&nodes, arithmetic, Inputs::new(&mut read));
        let mut results = Vec::new();
        for &(index, tensor) in &stored {
            let (op, mut limit, mut elements) = (nodes[index].op, None, Vec::new());
            for column in columns_to_compare(tensor.shape) {
                for at in column {
                    elements.push((at, reference.result(index, at)?));
                }
                let cost = reference.inputs.cost;
                if cost > *limit.get_or_insert(cost + BUDGET / stored.len() as u64) {
                    break;
                }
            }
            let quantized = step.quantized.iter().find(|own| own.tensor.has_same_elements(&tensor)).copied();
            results.push(Expected { op, tensor, quantized, elements });
        }

        // An earlier run may have left the right values where a kernel writes none.
        let sources: Vec<_> = reference.sources_in_memory().collect();
        for Expected { tensor, .. } in &results {
            if tensor.is_contiguous() && !sources.iter().any(|source| source.overlaps(tensor)) {
                memory.fill(tensor.range(), POISON)?;
            }
        }
        Ok(Self { results, sources })
    }

    /// Whether right results would prove the step.
    pub fn can_prove(&self) -> bool {
        self.results.iter().any(|expected| {
            let right = Vec::from_iter(expected.elements.iter().map(|(_, estimate)| estimate.value));
            matches!(expected.compare(&right), Finding::Right)
        })
    }

    /// The step must be queued, and no later one.
    pub fn compare(self, memory: &mut Memory) -> Result<Finding> {
        let mut finding = Finding::Inconclusive;
        for expected in &self.results {
            let mut read = |range| memory.peek(range);
            let mut inputs = Inputs::new(&mut read);
            let computed = expected.elements.iter().map(|(at, _)| inputs.element(&expected.tensor, *at));
            let computed: Vec<_> = computed.collect::<Result<_>>()?;

            match expected.compare(&computed) {
                wrong @ Finding::Wrong(_) => return Ok(wrong),
                Finding::Right => finding = Finding::Right,
                Finding::Inconclusive => {}
            }
            if let Some(evidence) = expected.find_wrong_q8_1(&computed, memory)? {
                return Ok(Finding::Wrong(evidence));
            }
        }
        Ok(finding)
    }
}

/// In the order of a block that is in no tile. Nothing if it lies beyond the bytes.
fn q8_1_block(bytes: &[u8], block: u64, column_blocks: u64) -> Option<Vec<u8>> {
    let part = |start: u64, size: u64| bytes.get(start as usize..(start + size) as usize);
    let Some(column) = block.checked_div(column_blocks) else {
        return Some(part(block * Q8_1_BYTES, Q8_1_BYTES)?.to_vec());
    };
    let tile = (column / Q8_1_TILE_COLUMNS * column_blocks + block % column_blocks) * Q8_1_TILE_COLUMNS * Q8_1_BYTES;
    let field = |offset, size| part(tile + offset * Q8_1_TILE_COLUMNS + column % Q8_1_TILE_COLUMNS * size, size);
    Some([field(0, Q8_1_VALUES)?, field(Q8_1_VALUES, 8)?, field(Q8_1_VALUES + 8, 8)?].concat())
}

impl Expected {
    fn compare(&self, computed: &[f64]) -> Finding {
        let known = self.elements.iter().map(|(_, estimate)| estimate).filter(|estimate| estimate.is_known());
        let negligible = NEGLIGIBLE * known.map(|estimate| estimate.value.abs()).fold(0.0, f64::max);
        let mut telling = 0;
        for ((at, estimate), value) in self.elements.iter().zip(computed) {
            let estimate = estimate.widened(negligible);
            if !estimate.allows(*value) {
                let (op, value, expected) = (self.op, *value as f32, estimate.value as f32);
                return Finding::Wrong(format!("{value:?} instead of {expected:?} at {at:?} of {op}"));
            }
            telling += usize::from(is_telling(&estimate));
        }
        if telling * TELLING_ONE_IN >= computed.len() { Finding::Right } else { Finding::Inconclusive }
    }

    /// The next matmul reads only the quantized form, and would take the blame for it, or not notice if it is proven.
    /// `spirv/quant/q8_1.h` has the layout.
    fn find_wrong_q8_1(&self, computed: &[f64], memory: &mut Memory) -> Result<Option<String>> {
        const MAX_BYTES: u64 = 4 << 20;
        let Some(QuantizedResult { blocks: area, column_blocks, .. }) = self.quantized else { return Ok(None) };
        let blocks = memory.download(area.part(0, area.size().min(MAX_BYTES)))?;
        for ((at, _), value) in self.elements.iter().zip(computed) {
            let index = (0..4).map(|d| at[d] * self.tensor.strides[d]).sum::<u64>() / 4;
            let Some(block) = q8_1_block(&blocks, index / Q8_1_VALUES, column_blocks) else { continue };
            let (quants, factors) = block.split_at(Q8_1_VALUES as usize);
            let [scale, sum, low_sum, high_sum] = bytemuck::pod_read_unaligned::<[f32; 4]>(factors).map(f64::from);
            let dequantized = |quants: &[u8]| scale * quants.iter().map(|quant| f64::from(*quant as i8)).sum::<f64>();
            let own = dequantized(&quants[(index % Q8_1_VALUES) as usize..][..1]);
            let (low, high) = quants.split_at(quants.len() / 2);
            let pairs =
                [(own, *value), (sum, dequantized(quants)), (low_sum, dequantized(low)), (high_sum, dequantized(high))];
            // A block with a value that is not finite has no scale to compare by, and fails none of these.
            if pairs.iter().any(|(stored, exact)| (stored - exact).abs() > 0.6 * scale + 1e-30) && scale.abs() < 1e34 {
                return Ok(Some(format!("a wrong block of Q8_1 at {at:?} of {}", self.op)));
            }
        }
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::HashSet;

    #[test]
    fn a_small_result_is_compared_whole_and_a_large_one_at_every_row_and_column_of_a_tile() {
        for shape in [[1, 1, 1, 1], [576, 1, 1, 1], [7, 5, 3, 2], [1, 2048, 1, 1]] {
            let elements: HashSet<_> = columns_to_compare(shape).into_iter().flatten().collect();
            assert_eq!(elements.len() as u64, shape.iter().product::<u64>(), "{shape:?}");
        }
        let elements = columns_to_compare([4099, 512, 1, 1]).concat();
        assert!(elements.len() == MAX_ELEMENTS && elements[0] == [4098, 511, 0, 0]);
        for dimension in 0..2 {
            assert_eq!(elements.iter().map(|at| at[dimension] % 128).collect::<HashSet<_>>().len(), 128);
        }
    }
}
