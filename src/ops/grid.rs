//! Ways to lay launches over a tensor of any size.

use super::*;
use crate::driver::Work;
use crate::kernels::Region;

/// Regions of at most `max_items` elements that cover `extent`.
fn regions(Extent(sizes): Extent, max_items: u64) -> impl Iterator<Item = Region> {
    let mut room = max_items;
    let steps = sizes.map(|size| {
        let step = size.min(room);
        room /= step;
        step
    });
    let counts = [0, 1, 2, 3].map(|d| sizes[d].div_ceil(steps[d]));
    (0..counts.iter().product()).map(move |index: u64| {
        let origin = [0, 1, 2, 3].map(|d| index / counts[..d].iter().product::<u64>() % counts[d] * steps[d]);
        Region { origin, extent: Extent([0, 1, 2, 3].map(|d| steps[d].min(sizes[d] - origin[d]))) }
    })
}

impl Binder<'_> {
    /// Launches an item for each element of `extent`, for a kernel that takes a `REGION`.
    pub(super) fn push_over<K>(&mut self, arguments: K, consts: K::Consts, extent: Extent) -> Result<()>
    where
        K: Launcher<Grid = Region>,
    {
        regions(extent, MAX_ITEMS).try_for_each(|region| self.push(arguments.launch(consts, region)))
    }

    /// The same for a kernel whose items do more than move a few values, or touch only a part of its arguments.
    pub(super) fn push_over_costing<K>(
        &mut self,
        arguments: K,
        consts: K::Consts,
        extent: Extent,
        item_work: Work,
    ) -> Result<()>
    where
        K: Launcher<Grid = Region>,
    {
        let max_items = cost::max_in_a_launch(extent.count().min(MAX_ITEMS), item_work, &self.device);
        for region in regions(extent, max_items) {
            self.push(arguments.launch(consts, region).costing(cost::repeated(item_work, region.extent.count())))?;
        }
        Ok(())
    }
}

/// For a kernel that has a group for each element of `groups`, all in the grid's first dimension.
pub fn require_groups(groups: [u64; 4]) -> Selection<()> {
    require(Extent(groups).count() <= MAX_ITEMS, "there are too many rows")
}

/// Rows cut into the chunks of `spirv/common/row_chunks.h`, with a group for each.
#[derive(Clone, Copy)]
pub struct RowChunks {
    pub row_length: u64,
    pub item_vectors: u64,
    /// The groups that share a row, and the tensor's other three sizes.
    pub groups: Extent,
    group_size: u64,
}

impl RowChunks {
    pub fn of(shape: [u64; 4]) -> Selection<Self> {
        let row_length = shape[0];
        let (group_size, item_vectors) = match row_length {
            ..=128 => (32, 1),
            129..=1024 => (64, kernel::row_chunks::MAX_ITEM_VECTORS),
            _ => (256, kernel::row_chunks::MAX_ITEM_VECTORS),
        };
        let groups = Extent::in_vectors(shape, 4 * item_vectors * group_size);
        require_groups(groups.0)?;
        Ok(Self { row_length, item_vectors, groups, group_size })
    }

    /// For a kernel whose groups loop over the chunks of a row.
    pub fn with_a_group_a_row(self) -> Self {
        Self { groups: Extent::of_rows(self.groups.0), ..self }
    }

    pub fn are_whole_rows(self) -> bool {
        self.groups.0[0] == 1
    }

    pub fn grid(self) -> Grid {
        Grid::linear(self.groups.count(), self.group_size)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn regions_cover_every_element_once() {
        let sizes = [5, 3, 4, 2];
        for max_items in 1..=130 {
            let mut visits = [0; 120];
            for Region { origin, extent: Extent(extent) } in regions(Extent(sizes), max_items) {
                assert!(extent.iter().product::<u64>() <= max_items);
                for (n, count) in (0..).zip(&mut visits) {
                    let at = [n % 5, n / 5 % 3, n / 15 % 4, n / 60];
                    *count += u32::from((0..4).all(|d| (origin[d]..origin[d] + extent[d]).contains(&at[d])));
                }
                assert!((0..4).all(|d| origin[d] + extent[d] <= sizes[d]));
            }
            assert_eq!(visits, [1; 120], "{max_items}");
        }
        assert_eq!(regions(Extent(sizes), 120).count(), 1);
    }
}
