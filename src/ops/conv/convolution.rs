//! The convolutions that mix channels, as products with patches. `patches` has their way to the matrix units.

use super::geometry::{Sliding, Volume, one_pixel_high};
use super::*;
use crate::driver::DeviceProfile;
use crate::ggml::Type;
use crate::kernels::{Call, Constant, Extent, Kernel, LegacyTile};

/// A group of `spirv/convolve.cl` is a square of items with this side.
const SIDE: u64 = 16;
/// The most groups in a grid's second dimension that every device takes.
const MAX_ROW_GROUPS: u64 = 65535;

pub struct Convolution {
    /// Its channels are the image's, and its images the target's channels.
    pub filter: Volume,
    pub image: Volume,
    pub target: Volume,
    pub sliding: Sliding,
    /// For a transposed convolution, its stride across and down.
    pub phases: Option<[u64; 2]>,
}

pub fn planar(node: &Node) -> Selection<Operation> {
    let [filter, image] = operands(node, 2, 6)?;
    let [filter, image, target] = [filter, image, node.result].map(Volume::planar);
    Convolution { filter, image, target, sliding: Sliding::of(node, 2, 2)?, phases: None }.select(node)
}

pub fn spatial(node: &Node) -> Selection<Operation> {
    let ([filter, image], inputs, outputs) = (operands(node, 2, 12)?, node.parameters[9], node.parameters[11]);
    let (filter, image) = (Volume::spatial(filter, inputs)?, Volume::spatial(image, inputs)?);
    let target = Volume::spatial(node.result, outputs)?;
    Convolution { filter, image, target, sliding: Sliding::of(node, 3, 3)?, phases: None }.select(node)
}

pub fn transposed(node: &Node) -> Selection<Operation> {
    let (is_flat, stride) = (node.op == "CONV_TRANSPOSE_1D", u64::from(node.parameters[0]));
    let ([mut filter, mut image], mut target) = (operands(node, 2, if is_flat { 3 } else { 1 })?, node.result);
    if is_flat {
        require(node.parameters[1..3] == [0, 1], "a parameter is unknown")?;
        (filter, image, target) = (one_pixel_high(filter)?, one_pixel_high(image)?, one_pixel_high(target)?);
    }
    require((1..=MAX_ITEMS).contains(&stride), "a step is not positive")?;
    let [filter, image, target] = [filter.permuted([0, 1, 3, 2]), image, target].map(Volume::planar);
    let sliding = Sliding { stride: [1; 4], padding: [0; 4], dilation: [-1; 4] };
    let phases = Some([0, 1].map(|d| stride.min(target.shape[d])));
    Convolution { filter, image, target, sliding, phases }.select(node)
}

fn count(extent: Extent) -> u64 {
    cost::product_of(extent.0)
}

impl Convolution {
    fn select(self, node: &Node) -> Selection<Operation> {
        require_floats(node)?;
        require(node.result.kind == Type::F32, "the result is not F32")?;
        let [filter, image, target] = [self.filter, self.image, self.target].map(|volume| volume.shape);
        require(filter[3] == image[3] && filter[4] == target[3] && image[4] == target[4], "the shapes do not fit")?;
        let [taps, positions, rows] = self.extents().map(count);
        require(taps.max(positions) <= MAX_ITEMS && rows <= MAX_ROW_GROUPS * SIDE, "the result is too large")?;
        unfused(move |binder| self.bind(binder))
    }

    /// The taps, positions and rows of the product.
    fn extents(&self) -> [Extent; 3] {
        let [across, down] = self.phases.unwrap_or([1, 1]);
        let each_phase = |[width, height, depth, ..]: [u64; 5], last| {
            Extent([width.div_ceil(across), height.div_ceil(down), depth, last])
        };
        let (filter, target) = (self.filter.shape, self.target.shape);
        [each_phase(filter, filter[3]), each_phase(target, target[4]), Extent([across, down, target[3], 1])]
    }

    /// The largest tile that has the registers and the rows for it, and leaves work for every core.
    fn tile(&self, device: DeviceProfile) -> LegacyTile {
        let [_, positions, all_rows] = self.extents().map(count);
        let tile = |(rows, columns): (u64, u64)| {
            let groups = [positions.div_ceil(SIDE * columns), all_rows.div_ceil(SIDE * rows), 1];
            LegacyTile { groups, items: SIDE * SIDE, rows, columns, ..LegacyTile::default() }
        };
        let suits = |tile: &LegacyTile| {
            let has_registers = tile.rows * tile.columns <= device.item_limits.conv_sums;
            has_registers && 2 * all_rows >= tile.rows * SIDE && tile.groups.iter().product::<u64>() >= device.cores
        };
        [(8, 8), (4, 8), (4, 4)].map(tile).into_iter().find(suits).unwrap_or(tile((1, 4)))
    }

    fn bind(&self, binder: &mut Binder) -> Result<()> {
        if let Some((units, lines)) = binder.device.matrix_units.zip(self.lines_at_once()) {
            return self.bind_on(units, lines, binder);
        }
        let Self { filter, image, target, .. } = self;
        let call = Call::new(Kernel::Convolve)
            .constant(Constant::Mode, self.phases.is_some())
            .constant(Constant::SourceType, image.tensor.kind.0)
            .constant(Constant::SecondType, filter.tensor.kind.0);
        let call = filter.pass_to(call, binder.input(&filter.tensor)?);
        let call = image.pass_to(call, binder.input(&image.tensor)?);
        let call = target.pass_to(call, binder.output(&target.tensor)?);
        let call = self.sliding.pass_to(self.extents().into_iter().fold(call, Call::extent));

        let (tile, [taps, ..]) = (self.tile(binder.device), self.extents().map(count));
        let [across, down, _] = tile.groups;
        // Finding a tap in the image takes about as long as the multiplications with it.
        let column_work = cost::arithmetic(cost::product_of([2, taps, tile.items * tile.rows * tile.columns, down]));
        let at_once = cost::most_in_a_launch(across, column_work, &binder.device);
        for first in (0..across).step_by(at_once as usize) {
            let groups = [at_once.min(across - first), down, 1];
            let work = cost::repeated(column_work, groups[0]);
            binder.push(call.clone().sizes([first]).tiled(LegacyTile { groups, ..tile }).costing(work))?;
        }
        Ok(())
    }
}
