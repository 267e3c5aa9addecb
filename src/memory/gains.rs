//! The gain that fits each row of quantized weights into F16, for MUL_MAT and MUL_MAT_ID on the matrix units. Finding it
//! means reading the row, so the gains of a reordered weight are kept for as long as it stays reordered: its bytes cannot
//! change until then.

use super::layouts::Layouts;
use super::{Memory, Weights};
use crate::driver::DeviceSpan;
use crate::error::Result;
use crate::ggml::Tensor;
use crate::kernels::kernel::row_gains::ROW_ITEMS;
use crate::kernels::{Call, Extent, Grid, Launcher, MAX_ITEMS, kernel};

/// A byte for each row of some weights.
#[derive(Clone, Copy)]
pub struct RowGains {
    pub span: DeviceSpan,
    /// Between neighbours in each dimension of the weights.
    pub strides: [u64; 4],
}

impl RowGains {
    pub const MAX_ROWS: u64 = MAX_ITEMS / ROW_ITEMS;

    /// The call that writes the gains of all the rows to `span`, in their order, and the gains that it leaves there.
    pub fn measure(tensor: &Tensor, weights: Weights, span: DeviceSpan) -> (Call, Self) {
        let [row_length, n_rows, inner, outer] = tensor.shape;
        let extent = Extent([ROW_ITEMS, n_rows, inner, outer]);
        let arguments = kernel::RowGains { weights: weights.argument(), row_length, gains: span, extent };
        let call = arguments.launch(kernel::RowGainsConsts {}, Grid::of_items(extent.count()));
        (call, Self { span, strides: [0, 1, n_rows, n_rows * inner] })
    }

    /// A view's part of the gains of a whole tensor, which are in `span`.
    pub(super) fn of_view(view: &Tensor, whole: &Tensor, span: DeviceSpan) -> Self {
        let in_rows = |bytes: u64| bytes / whole.row_bytes();
        Self { span: span.after(in_rows(view.location - whole.location)), strides: view.strides.map(in_rows) }
    }
}

impl Layouts {
    /// The whole tensor whose gains are kept for a view, if there is one.
    pub(super) fn keeper_of_gains(&self, view: &Tensor) -> Option<Tensor> {
        self.reordered_around(view).filter(|whole| whole.rows() <= RowGains::MAX_ROWS)
    }

    /// The call that writes the gains of such a tensor, whose bytes are in `span`.
    pub(super) fn measure_gains(&self, whole: &Tensor, span: DeviceSpan, gains: DeviceSpan) -> Call {
        let all_rows = Tensor::contiguous(whole.kind, [whole.shape[0], whole.rows(), 1, 1], whole.location);
        RowGains::measure(&all_rows, Weights::reordered(all_rows, span, self.reordered_rows(&all_rows)), gains).0
    }
}

impl Memory {
    /// Nothing unless the view is read as reordered, and the device has room.
    pub(super) fn gains_of_reordered(&mut self, view: &Tensor) -> Result<Option<RowGains>> {
        let Some(whole) = self.layouts.keeper_of_gains(view) else { return Ok(None) };
        if !self.layouts.gains.contains_key(&whole.location) {
            let Some(area) = self.take_from_device(whole.rows())? else { return Ok(None) };
            self.kernels.run(self.layouts.measure_gains(&whole, self.raw(&whole.range())?, area.span))?;
            self.layouts.gains.insert(whole.location, area);
        }
        Ok(Some(RowGains::of_view(view, &whole, self.layouts.gains[&whole.location].span)))
    }
}
