//! Computes single elements of a step's results on the CPU, from the nodes as ggml defines them.
//!
//! It shares nothing with the kernels or with fusion, needs no kernel of its own, and stores no intermediate result on
//! the device. Each element comes with a bound on what rounding can do to it, which follows it through the nodes. So
//! cancellation, or a function such as STEP, widens the bound where it must and nowhere else.

mod attention;
mod delta_net;
mod estimate;
mod functions;
mod inputs;
mod products;
#[cfg(test)]
mod tests;

pub use delta_net::outputs_of_delta_net;
pub use estimate::Estimate;
pub use inputs::Inputs;

use crate::error::{Error, Result};
use crate::ggml::{Node, Tensor, Type};
use inputs::location_of;
use products::{Column, Rounding};
use rustc_hash::FxHashMap;
use std::rc::Rc;

pub type Coordinates = [u64; 4];

/// Of finding one element on its own, in the units of [`Inputs::cost`].
const ELEMENT_COST: u64 = 16;
/// Beyond this, all rows are dropped.
const MAX_KEPT_VALUES: u64 = 16 << 20;

/// Of a row, and of the keys of a query. With strides of zero, a few bytes can describe more than memory holds.
const MAX_LENGTH: u64 = 1 << 20;

/// What the step's kernels may do differently from the nodes' definitions.
#[derive(Clone, Copy, Default)]
pub struct Arithmetic {
    /// They round factors to 16 bits, as `flash_attn_tile` does too. Other kernels may round `src1` to Q8_1 if the weights are quantized.
    pub uses_matrix_units: bool,
    /// The weights are not read, but taken for a Walsh-Hadamard matrix.
    pub heeds_hadamard_hint: bool,
}

/// The elements along dimension 0.
struct Row {
    values: Vec<f32>,
    /// Empty if the values are exact.
    radii: Vec<f32>,
    /// NaN if a value is.
    abs_max: f64,
}

impl Row {
    fn new(values: Vec<f32>, radii: Vec<f32>) -> Self {
        // As integers, magnitudes have their usual order, with NaN above all.
        let abs_max = values.iter().map(|value| value.abs().to_bits()).max().unwrap_or(0);
        Self { values, radii, abs_max: f32::from_bits(abs_max).into() }
    }

    fn radius(&self, index: usize) -> f64 {
        self.radii.get(index).map_or(0.0, |radius| f64::from(*radius))
    }
}

pub struct Reference<'a> {
    /// Those of one step, in the graph's order.
    nodes: &'a [&'a Node],
    arithmetic: Arithmetic,
    pub inputs: Inputs<'a>,
    /// By their tensor and their first element.
    rows: FxHashMap<(Tensor, Coordinates), Rc<Row>>,
    kept_values: u64,
    columns: FxHashMap<(Tensor, [u64; 3], Rounding), Rc<Column>>,
    /// For ops that compute a whole row at once, by their node and the row's first element.
    result_rows: FxHashMap<(usize, Coordinates), Vec<Estimate>>,
    /// By their node, and their row, head and sequence.
    histories: FxHashMap<(usize, Coordinates), Rc<delta_net::History>>,
    /// The last element that each node has computed. Without it, nodes that read one value twice would double the work.
    recent: Vec<Option<(Coordinates, Estimate)>>,
}

/// Of the element with this index, counting along dimension 0 first.
pub fn coordinates_of(mut index: u64, shape: [u64; 4]) -> Coordinates {
    shape.map(|size| {
        let coordinate = index % size;
        index /= size;
        coordinate
    })
}

fn index_of(at: Coordinates, shape: [u64; 4]) -> u64 {
    (0..4).rev().fold(0, |index, d| index * shape[d] + at[d])
}

/// In a tensor of this shape that is repeated to cover `at`.
fn repeated(at: Coordinates, shape: [u64; 4]) -> Coordinates {
    [0, 1, 2, 3].map(|d| at[d] % shape[d])
}

fn source(node: &Node, index: usize) -> Tensor {
    node.source(index).expect("selection has found the sources")
}

fn require_short(length: u64) -> Result<()> {
    if length <= MAX_LENGTH { Ok(()) } else { Err(Error::Invalid(format!("its sums have {length} terms"))) }
}

/// A result's rounding to its type.
fn stored_as(kind: Type, estimate: Estimate) -> Estimate {
    let (relative, smallest, largest) = match kind {
        Type::F16 => (2f64.powi(-10), 2f64.powi(-24), 65504.0),
        Type::BF16 => (2f64.powi(-7), 0.0, f64::INFINITY),
        Type::F32 => return estimate,
        _ => return Estimate::UNKNOWN,
    };
    let magnitude = estimate.value.abs() + estimate.radius;
    if magnitude < largest { estimate.widened(relative * magnitude + smallest) } else { Estimate::UNKNOWN }
}

impl<'a> Reference<'a> {
    pub fn new(nodes: &'a [&'a Node], arithmetic: Arithmetic, inputs: Inputs<'a>) -> Self {
        let ((rows, columns, result_rows, histories), recent) = (Default::default(), vec![None; nodes.len()]);
        Self { nodes, arithmetic, inputs, rows, kept_values: 0, columns, result_rows, histories, recent }
    }

    /// The node of this step whose result the tensor is, or is a view of.
    fn producer(&self, tensor: &Tensor) -> Option<usize> {
        tensor.producer?;
        self.nodes.iter().position(|node| node.result.producer == tensor.producer)
    }

    pub fn sources_in_memory(&self) -> impl Iterator<Item = Tensor> {
        let sources = self.nodes.iter().flat_map(|node| node.sources.iter().flatten());
        sources.filter(|source| self.producer(source).is_none()).copied()
    }

    /// One element of the result of the node with this index.
    pub fn result(&mut self, index: usize, at: Coordinates) -> Result<Estimate> {
        if let Some((_, estimate)) = self.recent[index].filter(|(known, _)| *known == at) {
            return Ok(estimate);
        }
        let node = self.nodes[index];
        let src0 = source(node, 0);
        let estimate = match node.op {
            "MUL_MAT" | "MUL_MAT_ID" => self.mul_mat(node, at)?,
            "CONV_2D" | "CONV_3D" => self.convolution(node, at)?,
            "IM2COL" | "IM2COL_3D" => self.im2col(node, at)?,
            "FLASH_ATTN_EXT" => self.in_result_row(index, at, Self::attention)?,
            "GATED_DELTA_NET" => self.delta_net(index, at)?,
            "RMS_NORM" | "NORM" | "L2_NORM" => self.in_result_row(index, at, Self::norm)?,
            "CPY" | "DUP" | "CONT" => {
                self.element(&src0, coordinates_of(index_of(at, node.result.shape), src0.shape))?
            }
            "REPEAT" => self.element(&src0, repeated(at, src0.shape))?,
            "GET_ROWS" => match self.id(&source(node, 1), [at[1], at[2], at[3], 0], src0.shape[1])? {
                Some(row) => self.element(&src0, [at[0], row, at[2], at[3]])?,
                None => Estimate::UNKNOWN,
            },
            "ADD_ID" => self.add_id(node, at)?,
            _ => self.elementwise(node, at)?,
        };
        let estimate = stored_as(node.result.kind, estimate);
        self.recent[index] = Some((at, estimate));
        Ok(estimate)
    }

    fn in_result_row(
        &mut self,
        index: usize,
        at: Coordinates,
        compute: fn(&mut Self, &Node, Coordinates) -> Result<Vec<Estimate>>,
    ) -> Result<Estimate> {
        let first = [0, at[1], at[2], at[3]];
        if !self.result_rows.contains_key(&(index, first)) {
            let row = compute(self, self.nodes[index], first)?;
            self.result_rows.insert((index, first), row);
        }
        Ok(self.result_rows[&(index, first)][at[0] as usize])
    }

    /// One element of a source, be it in memory or computed by the step.
    fn element(&mut self, tensor: &Tensor, at: Coordinates) -> Result<Estimate> {
        self.inputs.spend(ELEMENT_COST)?;
        let Some(producer) = self.producer(tensor) else {
            return self.inputs.element(tensor, at).map(Estimate::exact);
        };
        // A view knows its elements only by their addresses.
        let (result, location) = (self.nodes[producer].result, location_of(tensor, at));
        let mut dimensions = [0, 1, 2, 3];
        dimensions.sort_by_key(|d| std::cmp::Reverse(result.strides[*d]));
        let (mut in_result, mut offset) = ([0; 4], location.wrapping_sub(result.location));
        for d in dimensions.into_iter().filter(|d| result.shape[*d] > 1) {
            in_result[d] = offset.checked_div(result.strides[d]).unwrap_or(0).min(result.shape[d] - 1);
            offset -= in_result[d] * result.strides[d];
        }
        if offset != 0 || tensor.kind != result.kind {
            return Err(Error::Invalid(format!("{tensor:?} is no view of the elements of {result:?}")));
        }
        self.result(producer, in_result)
    }

    /// Nothing unless it is below `count`.
    fn id(&mut self, ids: &Tensor, at: Coordinates, count: u64) -> Result<Option<u64>> {
        let id = self.element(ids, at)?.value;
        Ok((0.0..count as f64).contains(&id).then_some(id as u64))
    }

    /// The row of a source at these coordinates of dimensions 1 to 3.
    fn row(&mut self, tensor: &Tensor, [i1, i2, i3]: [u64; 3]) -> Result<Rc<Row>> {
        let first = [0, i1, i2, i3];
        if let Some(row) = self.rows.get(&(*tensor, first)) {
            return Ok(row.clone());
        }
        require_short(tensor.shape[0])?;
        let row = Rc::new(if self.producer(tensor).is_none() && tensor.has_contiguous_rows() {
            Row::new(self.inputs.row(tensor, first)?, Vec::new())
        } else {
            self.gathered(tensor, (0..tensor.shape[0]).map(|i0| Some([i0, i1, i2, i3])))?
        });
        if self.kept_values > MAX_KEPT_VALUES {
            self.rows.clear();
            self.kept_values = 0;
        }
        self.kept_values += tensor.shape[0];
        self.rows.insert((*tensor, first), row.clone());
        Ok(row)
    }

    /// Any elements of a source as a row, with zeros for those that are absent.
    fn gathered(&mut self, tensor: &Tensor, elements: impl Iterator<Item = Option<Coordinates>>) -> Result<Row> {
        let (mut values, mut radii) = (Vec::new(), Vec::new());
        for at in elements {
            let estimate = match at {
                Some(at) => self.element(tensor, at)?,
                None => Estimate::exact(0.0),
            };
            values.push(if estimate.is_known() { estimate.value as f32 } else { f32::NAN });
            radii.push(estimate.radius as f32);
        }
        Ok(Row::new(values, radii))
    }
}
