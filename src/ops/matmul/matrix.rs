//! Products of many columns on the matrix units, in half floats with F32 sums.

use super::routing::Routing;
use super::tiles::{Tiling, default_first};
use super::{MulMat, STAGE_VALUES, cost};
use crate::driver::{DeviceSpan, MatrixUnits};
use crate::error::Result;
use crate::ggml::Type;
use crate::kernels::{Call, Constant, Extent, Kernel, LegacyTile};
use crate::memory::{RowGains, Scratch, Weights};
use crate::ops::binder::Form;
use crate::ops::elementwise::Elementwise;
use crate::ops::{Binder, is_vectorizable, optional_strides};

/// ggml's precisions of the input. The CPU rounds it to the type of float weights too.
const PRECISION_BF16: u32 = 15;
const PRECISION_F16: u32 = 20;
/// A tile reads whole lines past the last column. What it makes of them is not stored.
const OVERRUN_BYTES: u64 = 128 * 64;
/// A split of the rows' length has at least this many stages.
const FEWEST_SPLIT_STAGES: u64 = 4;

/// The input as `to_halves` wrote it.
pub struct Halves {
    values: DeviceSpan,
    strides: [u64; 4],
    scales: DeviceSpan,
}

impl MulMat {
    pub(in crate::ops) fn suits_matrix_units(&self) -> bool {
        let kind = self.weights.kind;
        let allows = |precision| self.input_precision == 0 || self.input_precision >= precision;
        let is_precise = match kind {
            // The input would be rounded to BF16, which has three bits fewer than F16.
            Type::BF16 if self.input.kind == Type::F16 => false,
            Type::BF16 => allows(PRECISION_BF16) && self.input_precision != PRECISION_F16,
            _ => (kind == Type::F16 || kind.is_quantized()) && allows(PRECISION_F16),
        };
        is_precise && !self.has_few_columns() && self.weights.rows() <= RowGains::MAX_ROWS
    }

    pub(super) fn tile_columns(&self, units: MatrixUnits) -> u64 {
        let wanted = if self.is_grouped() { self.expert_columns() } else { self.columns().next_power_of_two() };
        wanted.min(units.max_columns)
    }

    /// With `peak`, the weights are floats that have been given the gain for that magnitude.
    pub(super) fn bind_on(
        &self,
        units: MatrixUnits,
        weights: Weights,
        peak: Option<DeviceSpan>,
        binder: &mut Binder,
    ) -> Result<()> {
        let columns = self.tile_columns(units);
        let routing = self.routing(columns, binder)?;
        let halves = self.halves(routing, None, binder)?;
        let gains = if self.weights.kind.is_quantized() { Some(self.row_gains(weights, binder)?) } else { None };
        let row_work = self.row_work(Kernel::MatrixProduct, columns, routing);
        for (part, work) in cost::launches(weights, row_work, binder.device) {
            let tiling = Tiling { routing, ..Tiling::new(self, part, binder.device) };
            let (mut tiles, splits) = tiles(&tiling, units, columns);
            let result = binder.output(&self.result)?.after(4 * part.first_row);
            let (bias, bias_stride) = self.bias(binder, part.first_row)?;
            let parts =
                (splits > 1).then(|| binder.scratch(Scratch::Partials, 4 * splits * part.rows * self.columns()));
            let parts = parts.transpose()?;
            let target = match parts {
                Some(parts) => super::Target { span: parts, stride: part.rows, bias: (None, 0) },
                None => super::Target { span: result, stride: self.rows(), bias: (bias, bias_stride) },
            };
            tiles.iter_mut().for_each(|tile| tile.groups[2] *= splits);

            let mut call = Call::new(Kernel::MatrixProduct).costing(work);
            if self.weights.kind.is_float() {
                call = call.constant(Constant::SourceType, self.weights.kind.0);
                call = call.constant(Constant::SourceWide, is_vectorizable(&self.weights, 8));
            }
            let call = self.parameters(call, part, (halves.values, halves.strides), target, routing, binder)?;
            let call = (call.pointer(halves.scales).sizes([splits]))
                .strided(
                    gains.map(|gains| gains.span.after(part.first_row)),
                    gains.map_or([0; 4], |gains| gains.strides),
                )
                .pointer(peak);
            binder.push(tiling.offer_these(call, tiles))?;
            if parts.is_some() {
                let call =
                    Call::new(Kernel::SumSplits).pointer(parts).sizes([splits]).pointer(result).sizes([self.rows()]);
                binder.push(call.pointer(bias).sizes([bias_stride]).over(Extent([part.rows, self.columns(), 1, 1])))?;
            }
        }
        Ok(())
    }

    fn row_gains(&self, weights: Weights, binder: &mut Binder) -> Result<RowGains> {
        if let Some(kept) = binder.memory.kept_gains(&self.weights)? {
            return Ok(kept);
        }
        let span = binder.scratch(Scratch::Gains, self.weights.rows())?;
        let (call, gains) = RowGains::measure(&self.weights, weights, span);
        binder.push(call)?;
        Ok(gains)
    }

    /// Converts the input, unless that has been done. With `function`, it computes the input too.
    pub(super) fn halves(
        &self,
        routing: Option<Routing>,
        function: Option<&Elementwise>,
        binder: &mut Binder,
    ) -> Result<Halves> {
        let (input, kind) = (&self.input, if self.weights.kind == Type::BF16 { Type::BF16 } else { Type::F16 });
        let run = if self.weights.kind.is_quantized() { 32 } else { 8 };
        let (length, columns, count) = (input.shape[0], self.columns(), self.result.rows());
        let (scale_bytes, column_bytes) =
            ((4 * count).next_multiple_of(128), 2 * length.next_multiple_of(STAGE_VALUES));
        let form = Form::Halves { kind, run, is_sorted: routing.is_some() };
        let (area, is_there) = binder.area_for(input, form, scale_bytes + count * column_bytes + OVERRUN_BYTES)?;
        let values = area.after(scale_bytes);
        if !is_there {
            let (first, second) = function.map_or((*input, None), |function| (function.src0, function.src1));
            let call = Call::new(Kernel::ToHalves)
                .constant(Constant::SourceType, input.kind.0)
                .constant(Constant::SourceWide, is_vectorizable(&first, 8))
                .constant(Constant::TargetType, kind.0)
                .constant(Constant::Depth, run)
                .constant(Constant::Mode, function.map_or(0, |step| step.function.function as u32))
                .constant(Constant::HasSecond, second.is_some())
                .constant(Constant::Indexed, routing.is_some())
                .strided(binder.input(&first)?, first.strides)
                .strided(binder.optional(&second)?, optional_strides(&second))
                .value(function.map_or([0.0; 4], |step| step.parameters))
                .extent(Extent::of_rows(self.result.shape))
                .sizes([length, columns, input.shape[2], 0])
                .pointer(routing.map(|routing| routing.order()))
                .pointer(values)
                .pointer(area);
            let lanes = binder.device.matrix_units.map_or(1, |units| units.lanes);
            binder.push(call.grid([count, 1, 1], if length <= 512 { 32 } else { (lanes * lanes).min(256) }))?;
        }
        let matrix_bytes = columns * column_bytes;
        Ok(Halves { values, strides: [0, 0, matrix_bytes, matrix_bytes * input.shape[2]], scales: area })
    }
}

/// The tiles, in which `rows` are a sub-group's, and the number of parts into which the rows' length is split.
fn tiles(tiling: &Tiling, units: MatrixUnits, columns: u64) -> (Vec<LegacyTile>, u64) {
    let tile = |items: u64, rows: u64, columns, depth| LegacyTile {
        groups: tiling.groups(items / units.lanes * rows, columns),
        items,
        rows,
        columns,
        depth,
        ..LegacyTile::default()
    };
    let default_rows = if columns >= 64 { units.wide_tile_rows } else { units.narrow_tile_rows };
    let default = tile(128, default_rows, columns, units.prefetches.into());

    let sub_groups = default.groups.iter().product::<u64>() * default.items / units.lanes;
    let may_split = tiling.product.matrices() == 1 && tiling.routing.is_none();
    let most_splits = if may_split { tiling.product.weights.shape[0] / STAGE_VALUES / FEWEST_SPLIT_STAGES } else { 1 };
    let splits = (tiling.device.cores * units.sub_groups_per_core / sub_groups).min(most_splits).max(1);

    // Sorting has fixed an expert's columns.
    let widths = [columns / 2, columns, 2 * columns].into_iter().filter(|&width| match tiling.routing {
        Some(_) => width == columns,
        None => (16..=128).contains(&width) && width < 2 * tiling.product.columns(),
    });
    let shapes = widths.flat_map(|columns| [1, 2].map(|tiles| (tiles * units.tile_rows, columns)));
    let fitting = shapes.filter(|(rows, columns)| rows * columns / units.lanes <= units.max_item_sums);
    let all = fitting.flat_map(|(rows, columns)| {
        [(128, 0), (256, 0), (128, 1), (256, 1)].map(|(items, depth)| tile(items, rows, columns, depth))
    });
    (default_first(default, all), splits)
}
