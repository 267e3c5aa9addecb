//! Ways to lay a launch over a tensor of any size.

use super::*;
use crate::driver::Work;
use crate::kernels::{Call, Constant, Extent};

/// The origin and the sizes of each of the boxes, of at most `most` places, that cover `sizes`.
fn boxes(sizes: [u64; 4], most: u64) -> impl Iterator<Item = ([u64; 4], [u64; 4])> {
    let mut room = most;
    let steps = sizes.map(|size| {
        let step = size.min(room);
        room /= step;
        step
    });
    let counts = [0, 1, 2, 3].map(|d| sizes[d].div_ceil(steps[d]));
    (0..counts.iter().product()).map(move |number: u64| {
        let origin = [0, 1, 2, 3].map(|d| number / counts[..d].iter().product::<u64>() % counts[d] * steps[d]);
        (origin, [0, 1, 2, 3].map(|d| steps[d].min(sizes[d] - origin[d])))
    })
}

/// Adds `BOX_PARAMETERS` of `spirv/box.h`, and launches an item for each place of `extent`.
pub fn push_over(binder: &mut Binder, call: Call, extent: Extent) -> Result<()> {
    boxes(extent.0, MAX_ITEMS)
        .try_for_each(|(origin, sizes)| binder.push(call.clone().sizes(origin).over(Extent(sizes))))
}

/// The same for a kernel whose items do more than move a few values, or touch only a part of its arguments.
pub fn push_over_costing(binder: &mut Binder, call: Call, extent: Extent, item_work: Work) -> Result<()> {
    let most = cost::most_in_a_launch(cost::product_of(extent.0).min(MAX_ITEMS), item_work, &binder.device);
    boxes(extent.0, most).try_for_each(|(origin, sizes)| {
        let work = cost::repeated(item_work, sizes.iter().product());
        binder.push(call.clone().sizes(origin).over(Extent(sizes)).costing(work))
    })
}

/// Adds an extent, and launches a group for each of its places.
pub fn group_for_each(call: Call, places: [u64; 4], items: u64) -> Call {
    call.extent(Extent(places)).grid([places.iter().product(), 1, 1], items)
}

pub fn require_groups(places: [u64; 4]) -> Selection<()> {
    require(places.into_iter().fold(1, u64::saturating_mul) <= MAX_ITEMS, "there are too many rows")
}

/// Rows cut into the parts of `spirv/fours.h`, with a group for each.
#[derive(Clone, Copy)]
pub struct Parts {
    length: u64,
    items: u64,
    fours: u64,
    /// The groups that share a row, and the other three sizes.
    pub places: [u64; 4],
}

impl Parts {
    pub fn of([length, a, b, c]: [u64; 4]) -> Selection<Self> {
        let (items, fours) = match length {
            ..=128 => (32, 1),
            129..=1024 => (64, 4),
            _ => (256, 4),
        };
        let places = [length.div_ceil(4 * fours * items), a, b, c];
        require_groups(places).map(|()| Self { length, items, fours, places })
    }

    /// For a kernel whose groups loop over the parts of a row.
    pub fn by_row(self) -> Self {
        Self { places: Extent::of_rows(self.places).0, ..self }
    }

    pub fn count(self) -> u64 {
        self.places.iter().product()
    }

    pub fn are_whole_rows(self) -> bool {
        self.places[0] == 1
    }

    /// Adds the length of a row and the parts' extent.
    pub fn launch(self, call: Call) -> Call {
        group_for_each(call.constant(Constant::Depth, self.fours).sizes([self.length]), self.places, self.items)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn boxes_cover_every_place_once() {
        let sizes = [5, 3, 4, 2];
        for most in 1..=130 {
            let mut visits = [0; 120];
            for (origin, extent) in boxes(sizes, most) {
                assert!(extent.iter().product::<u64>() <= most);
                for (n, count) in (0..).zip(&mut visits) {
                    let at = [n % 5, n / 5 % 3, n / 15 % 4, n / 60];
                    *count += u32::from((0..4).all(|d| (origin[d]..origin[d] + extent[d]).contains(&at[d])));
                }
                assert!((0..4).all(|d| origin[d] + extent[d] <= sizes[d]));
            }
            assert_eq!(visits, [1; 120], "{most}");
        }
        assert_eq!(boxes(sizes, 120).count(), 1);
    }
}
