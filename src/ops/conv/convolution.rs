//! CONV_2D, CONV_3D, CONV_TRANSPOSE_1D and CONV_TRANSPOSE_2D, as matmuls of the filters with the image's patches.
//! The kernel `conv` takes all that `matrix_units` does not.

use super::geometry::{Volume, one_pixel_high};
use super::*;
use crate::driver::DeviceProfile;
use crate::kernels::kernel::Sliding;
use crate::kernels::kernel::conv::GROUP_SIDE;

/// The most groups in a grid's second dimension that every device takes.
const MAX_ROW_GROUPS: u64 = 65535;

#[derive(Clone)]
pub struct Convolution {
    /// One filter for each of dst's channels, each with as many channels as the image.
    pub filter: Volume,
    pub image: Volume,
    /// The shape of the result.
    pub dst: Volume,
    /// Only a result of (width, height, channels, images) has one.
    pub epilogue: Option<Epilogue>,
    pub sliding: Sliding,
    /// For a transposed convolution, the phases of its stride, across and down.
    pub phases: Option<[u64; 2]>,
}

pub fn conv_2d(node: &Node) -> Selection<Operation> {
    let [filter, image] = operands(node, 2, 6)?;
    let [filter, image, dst] = [filter, image, node.result].map(Volume::from_2d);
    let epilogue = Some(Epilogue::plain(node.result));
    Convolution { filter, image, dst, epilogue, sliding: Sliding::of(node, 2)?, phases: None }.select(node)
}

pub fn conv_3d(node: &Node) -> Selection<Operation> {
    let [filter, image] = operands(node, 2, 12)?;
    let (in_channels, out_channels) = (node.parameters[9], node.parameters[11]);
    let filter = Volume::from_3d(filter, in_channels)?;
    let image = Volume::from_3d(image, in_channels)?;
    let dst = Volume::from_3d(node.result, out_channels)?;
    Convolution { filter, image, dst, epilogue: None, sliding: Sliding::of(node, 3)?, phases: None }.select(node)
}

pub fn conv_transpose(node: &Node) -> Selection<Operation> {
    let is_1d = node.op == "CONV_TRANSPOSE_1D";
    let [mut filter, mut image] = operands(node, 2, if is_1d { 3 } else { 1 })?;
    let mut dst = node.result;
    if is_1d {
        let (padding, dilation) = (node.parameters[1], node.parameters[2]);
        require(padding == 0 && dilation == 1, "a parameter is unknown")?;
        (filter, image, dst) = (one_pixel_high(filter)?, one_pixel_high(image)?, one_pixel_high(dst)?);
    }
    let stride = u64::from(node.parameters[0]);
    require((1..=MAX_ITEMS).contains(&stride), "a step is not positive")?;
    // ggml stores these filters with their output channels before their input channels.
    let [filter, image, dst] = [filter.permuted([0, 1, 3, 2]), image, dst].map(Volume::from_2d);
    let backwards = Sliding { stride: [1; 4], padding: [0; 4], dilation: [-1; 4] };
    let phases = Some([stride.min(dst.size[0]), stride.min(dst.size[1])]);
    let epilogue = Some(Epilogue::plain(dst.tensor));
    Convolution { filter, image, dst, epilogue, sliding: backwards, phases }.select(node)
}

/// The three dimensions of the matmul, as the kernel's parameters of these names describe them.
#[derive(Clone, Copy)]
struct MatmulShape {
    taps: Extent,
    positions: Extent,
    rows: Extent,
}

/// The results that one item computes.
#[derive(Clone, Copy)]
struct ItemTile {
    rows: u64,
    columns: u64,
}

impl ItemTile {
    const LARGE_TO_SMALL: [Self; 3] =
        [Self { rows: 8, columns: 8 }, Self { rows: 4, columns: 8 }, Self { rows: 4, columns: 4 }];
    const FALLBACK: Self = Self { rows: 1, columns: 4 };

    /// The largest that fits in the registers, has rows for half of a group or more, and leaves a group for every core.
    fn choose(shape: MatmulShape, device: &DeviceProfile) -> Self {
        for tile in Self::LARGE_TO_SMALL {
            let fits_registers = tile.rows * tile.columns <= device.item_limits.conv_sums;
            let has_rows = 2 * shape.rows.count() >= tile.rows * GROUP_SIDE;
            let fills_device = tile.column_groups(shape) * tile.row_groups(shape) >= device.cores;
            if fits_registers && has_rows && fills_device {
                return tile;
            }
        }
        Self::FALLBACK
    }

    fn column_groups(self, shape: MatmulShape) -> u64 {
        shape.positions.count().div_ceil(GROUP_SIDE * self.columns)
    }

    fn row_groups(self, shape: MatmulShape) -> u64 {
        shape.rows.count().div_ceil(GROUP_SIDE * self.rows)
    }
}

impl Convolution {
    fn select(self, node: &Node) -> Selection<Operation> {
        require_floats(node)?;
        require(node.result.kind == Type::F32, "the result is not F32")?;
        let Self { filter, image, dst, .. } = &self;
        let fits = filter.channels() == image.channels() && filter.count == dst.channels() && image.count == dst.count;
        require(fits, "the shapes do not fit")?;
        let MatmulShape { taps, positions, rows } = self.matmul_shape();
        let fits_grid = taps.count().max(positions.count()) <= MAX_ITEMS && rows.count() <= MAX_ROW_GROUPS * GROUP_SIDE;
        require(fits_grid, "the result is too large")?;
        Ok(Operation::Convolution(self))
    }

    fn matmul_shape(&self) -> MatmulShape {
        let [phases_across, phases_down] = self.phases.unwrap_or([1, 1]);
        let one_phase = |[width, height, depth, _]: [u64; 4], last: u64| {
            Extent([width.div_ceil(phases_across), height.div_ceil(phases_down), depth, last])
        };
        MatmulShape {
            taps: one_phase(self.filter.size, self.filter.channels()),
            positions: one_phase(self.dst.size, self.dst.count),
            rows: Extent([phases_across, phases_down, self.dst.channels(), 1]),
        }
    }

    pub fn bind(&self, binder: &mut Binder) -> Result<()> {
        match &self.epilogue {
            Some(Epilogue { chain, dst }) => {
                fits(dst.is_contiguous() || !self.dst.tensor.is_contiguous(), "the matrix units could not store it")?;
                Self { dst: Volume::from_2d(*dst), ..self.clone() }.bind_with(chain, binder)
            }
            None => self.bind_with(&Chain::EMPTY, binder),
        }
    }

    fn bind_with(&self, epilogue: &Chain, binder: &mut Binder) -> Result<()> {
        fits(self.dst.tensor.kind == Type::F32, "the result is not F32")?;
        if binder.device.matrix_units.is_some() && self.suits_matrix_units() {
            return self.bind_on_matrix_units(epilogue, binder);
        }
        let Self { filter, image, dst, .. } = self;
        let shape = self.matmul_shape();
        let tile = ItemTile::choose(shape, &binder.device);
        let chains = binder.chains(&[epilogue])?;
        let arguments = kernel::Conv {
            filter: filter.strided(binder.span(&filter.tensor)?),
            image: image.strided(binder.span(&image.tensor)?),
            dst: dst.strided(binder.result_of(&chains, 0, &dst.tensor)?),
            taps: shape.taps,
            positions: shape.positions,
            rows: shape.rows,
            sliding: self.sliding,
            first_group: 0,
            chains,
        };
        let consts = kernel::ConvConsts {
            transposed: self.phases.is_some(),
            filter_type: filter.tensor.kind,
            image_type: image.tensor.kind,
            item_rows: tile.rows,
            item_columns: tile.columns,
        };

        // Launches are cut between columns of groups. Finding a tap in the image takes about as long as the
        // multiplications with it, so each counts twice.
        let (column_groups, row_groups) = (tile.column_groups(shape), tile.row_groups(shape));
        let group_size = GROUP_SIDE * GROUP_SIDE;
        let group_results = group_size * tile.rows * tile.columns;
        let column_work = cost::arithmetic(cost::product_of([2, shape.taps.count(), group_results, row_groups]));
        let columns_a_launch = cost::max_in_a_launch(column_groups, column_work, &binder.device);
        for first_group in (0..column_groups).step_by(columns_a_launch as usize) {
            let columns = columns_a_launch.min(column_groups - first_group);
            let grid = Grid::new([columns, row_groups, 1], group_size);
            let call = kernel::Conv { first_group, ..arguments }.launch(consts, grid);
            binder.push(call.costing(cost::repeated(column_work, columns)))?;
        }
        Ok(())
    }
}
