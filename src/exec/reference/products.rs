//! MUL_MAT, MUL_MAT_ID and convolutions: one dot product for each element.
//!
//! The worst case of rounding `src1` to 8 bits is as large as a long sum itself, and would hide any fault. But the
//! rounding is known, so its true effect is computed. Only values that lie near a tie may go either way.

use super::{Coordinates, Estimate, Reference, Row, coordinates_of, require_short, source};
use crate::error::Result;
use crate::ggml::{Node, Tensor, Type};
use crate::kernels::kernel::q8_1::Q8_1_VALUES;
use std::rc::Rc;

/// How near to a tie a value counts as one, as a share of the step between two rounded values.
const TIE: f64 = 1e-3;
/// Q8_1 divides by its scale with `native_recip`, which has only 12 bits on some devices.
const RECIPROCAL_ERROR: f64 = 1.0 / 2048.0;

/// What a kernel may do to `src1` before it multiplies.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Rounding {
    None,
    Q8_1,
    /// To this many significant bits. A gain keeps the exponent in range.
    Bits(i32),
}

/// A column of `src1`, with what all its dot products need.
pub(super) struct Column {
    row: Rc<Row>,
    /// What rounding adds to each value.
    shifts: Vec<f64>,
    /// How far each value may be from both its exact and its rounded form.
    slack: Vec<f64>,
    euclidean_norm: f64,
}

impl Column {
    fn new(row: Rc<Row>, rounding: Rounding) -> Self {
        let (mut shifts, mut slack, mut squares) = (Vec::new(), Vec::new(), 0.0);
        for block in row.values.chunks(Q8_1_VALUES as usize) {
            let block_max = f64::from(block.iter().fold(0f32, |max, value| max.max(value.abs())));
            for value in block.iter().map(|value| f64::from(*value)) {
                let radius = row.radius(shifts.len());
                let step = match rounding {
                    Rounding::None => 0.0,
                    Rounding::Q8_1 => block_max / 127.0,
                    Rounding::Bits(bits) => 2f64.powi(libm::frexp(value).1 - bits),
                };
                let shift = if step > 0.0 { (value / step).round() * step - value } else { 0.0 };
                let doubt = if rounding == Rounding::Q8_1 { radius + RECIPROCAL_ERROR * value.abs() } else { radius };
                let may_go_either_way = value != 0.0 && shift.abs() + doubt > (0.5 - TIE) * step;
                shifts.push(shift);
                slack.push(if may_go_either_way { radius + step } else { radius });
                squares += value * value;
            }
        }
        Self { row, shifts, slack, euclidean_norm: f64::sqrt(squares) }
    }

    /// `rounds_weights` is for the matrix units, which get quantized weights and a convolution's pixels in F16.
    fn dot(&self, weights: &Row, rounds_weights: bool) -> Estimate {
        let (mut value, mut magnitude, mut shift, mut slack) = (0.0, 0.0, 0.0, 0.0);
        for index in 0..weights.values.len() {
            let (weight, factor) = (f64::from(weights.values[index]), f64::from(self.row.values[index]));
            value += weight * factor;
            magnitude += (weight * factor).abs();
            shift += weight * self.shifts[index];
            slack += weight.abs() * self.slack[index];
        }
        for (radius, factor) in weights.radii.iter().zip(&self.row.values) {
            slack += f64::from(radius * factor.abs());
        }
        // At worst, a sum in F32 rounds the same way at each of its steps.
        let summing = magnitude * (weights.values.len() as f64).max(256.0) * 2f64.powi(-24);
        // A small weight may be the difference of a scaled quant and an offset, and has the error of those.
        let spread = weights.abs_max * self.euclidean_norm;
        let of_weights = if rounds_weights { magnitude * 2f64.powi(-10) + spread * 2f64.powi(-9) } else { 0.0 };
        // The shift is all but exact, and is doubled so that no right result lies at the very edge.
        let radius = 2.0 * f64::abs(shift) + slack + summing + of_weights + spread * 2f64.powi(-16);
        let estimate = Estimate { value, radius, without_products: 0.0 }.widened(0.0);
        if Estimate::exact(magnitude + spread).is_known() { estimate } else { Estimate::UNKNOWN }
    }
}

fn hadamard_row(index: u64, length: u64) -> Row {
    let scale = (length as f32).sqrt().recip();
    let entry = |column: u64| if (column & index).count_ones().is_multiple_of(2) { scale } else { -scale };
    Row::new((0..length).map(entry).collect(), Vec::new())
}

/// Along one dimension of a node's image, the pixel under a tap of the window at `position`. Nothing in the padding. The
/// parameters are strides, paddings and dilations, `n_dimensions` of each.
fn pixel_under(node: &Node, n_dimensions: usize, dimension: usize, position: u64, tap: u64) -> Option<u64> {
    let [stride, padding, dilation] =
        [0, 1, 2].map(|list| i64::from(node.parameters[list * n_dimensions + dimension].cast_signed()));
    let pixel = u64::try_from(position as i64 * stride - padding + tap as i64 * dilation).ok()?;
    (pixel < source(node, 1).shape[dimension]).then_some(pixel)
}

impl Reference<'_> {
    fn rounding_beside(&self, weights: Type) -> Rounding {
        match weights {
            Type::BF16 if self.arithmetic.uses_matrix_units => Rounding::Bits(8),
            _ if self.arithmetic.uses_matrix_units => Rounding::Bits(11),
            _ if weights.is_quantized() => Rounding::Q8_1,
            _ => Rounding::None,
        }
    }

    /// Elements come column by column, so only the latest columns are kept.
    fn column(&mut self, src1: &Tensor, at: [u64; 3], rounding: Rounding) -> Result<Rc<Column>> {
        const MAX_KEPT: usize = 64;
        if let Some(column) = self.columns.get(&(*src1, at, rounding)) {
            return Ok(column.clone());
        }
        self.inputs.spend(4 * src1.shape[0])?;
        let column = Rc::new(Column::new(self.row(src1, at)?, rounding));
        if self.columns.len() >= MAX_KEPT {
            self.columns.clear();
        }
        self.columns.insert((*src1, at, rounding), column.clone());
        Ok(column)
    }

    pub(super) fn mul_mat(&mut self, node: &Node, [i0, i1, i2, i3]: Coordinates) -> Result<Estimate> {
        let (src0, src1, shape) = (source(node, 0), source(node, 1), node.result.shape);
        self.inputs.spend(src0.shape[0])?;
        let (weights_at, column_at) = match node.source(2) {
            Some(ids) => match self.id(&ids, [i1, i2, 0, 0], src0.shape[2])? {
                Some(expert) => ([i0, expert, 0], [i1 % src1.shape[1], i2, 0]),
                None => return Ok(Estimate::UNKNOWN),
            },
            None => ([i0, i2 / (shape[2] / src0.shape[2]), i3 / (shape[3] / src0.shape[3])], [i1, i2, i3]),
        };
        let column = self.column(&src1, column_at, self.rounding_beside(src0.kind))?;
        if self.arithmetic.heeds_hadamard_hint {
            return Ok(column.dot(&hadamard_row(i0, src0.shape[0]), false));
        }
        let weights = self.row(&src0, weights_at)?;
        // The matrix units may take a subnormal F16 for zero.
        let is_tiny = weights.abs_max < 2f64.powi(-7) && src0.kind == Type::F16;
        let flushed = if is_tiny && self.arithmetic.uses_matrix_units { column.euclidean_norm / 4096.0 } else { 0.0 };
        Ok(column.dot(&weights, self.arithmetic.uses_matrix_units && src0.kind != Type::BF16).widened(flushed))
    }

    pub(super) fn convolution(&mut self, node: &Node, at: Coordinates) -> Result<Estimate> {
        let (filters, images) = (source(node, 0), source(node, 1));
        let word = |index: usize| u64::from(node.parameters[index]);
        // CONV_3D has its numbers of channels after the window's parameters, and keeps channels together with filters or
        // images in dimension 3.
        let n_dimensions = if node.op == "CONV_3D" { 3 } else { 2 };
        let (mut taps, mut filter, mut image) = (filters.shape, at[2], at[3]);
        taps[3] = 1;
        if n_dimensions == 3 {
            taps[3] = word(9);
            (filter, image) = (at[3] % word(11), at[3] / word(11));
        }

        require_short(taps.iter().product())?;
        let all_taps = || (0..taps.iter().product()).map(|index| coordinates_of(index, taps));
        let in_filter = |tap: Coordinates| Some([tap[0], tap[1], tap[2], filter * taps[3] + tap[3]]);
        let in_image = |tap: Coordinates| {
            let mut pixel = [tap[0], tap[1], tap[2], image * taps[3] + tap[3]];
            for d in 0..n_dimensions {
                pixel[d] = pixel_under(node, n_dimensions, d, at[d], tap[d])?;
            }
            Some(pixel)
        };
        let filter = Column::new(Rc::new(self.gathered(&filters, all_taps().map(in_filter))?), Rounding::Bits(11));
        Ok(filter.dot(&self.gathered(&images, all_taps().map(in_image))?, true))
    }

    pub(super) fn im2col(&mut self, node: &Node, [tap, across, i2, i3]: Coordinates) -> Result<Estimate> {
        let ([width, height, depth, _], images) = (source(node, 0).shape, source(node, 1));
        let in_image = || {
            Some(if node.op == "IM2COL_3D" {
                let channels = u64::from(node.parameters[9]);
                let layers = node.result.shape[3] / (images.shape[3] / channels);
                let [x, y, z, channel] = coordinates_of(tap, [width, height, depth, channels]);
                let (x, y) = (pixel_under(node, 3, 0, across, x)?, pixel_under(node, 3, 1, i2, y)?);
                [x, y, pixel_under(node, 3, 2, i3 % layers, z)?, i3 / layers * channels + channel]
            } else if node.parameters[6] != 0 {
                let [x, y, channel, _] = coordinates_of(tap, [width, height, images.shape[2], 1]);
                [pixel_under(node, 2, 0, across, x)?, pixel_under(node, 2, 1, i2, y)?, channel, i3]
            } else {
                [pixel_under(node, 2, 0, across, tap % width)?, tap / width, i2, 0]
            })
        };
        in_image().map_or(Ok(Estimate::exact(0.0)), |pixel| self.element(&images, pixel))
    }
}
