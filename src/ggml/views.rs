//! Other views of a tensor's elements. Fusion uses them to bring one op's tensors into another op's coordinates.

use super::Tensor;
use smallvec::SmallVec;

/// Neighbouring dimensions that can be walked with one stride.
struct Run {
    length: u64,
    stride: u64,
    /// The elements, in order, from one of its positions to the next.
    step: u64,
}

impl Tensor {
    /// The contiguous tensor of this shape that starts where this one does.
    pub fn with_shape(&self, shape: [u64; 4]) -> Self {
        Self { producer: self.producer, ..Self::contiguous(self.kind, shape, self.location) }
    }

    /// `length` positions of one dimension, from `start` on. In dimension 0, the type must not be quantized.
    pub fn part(&self, dimension: usize, start: u64, length: u64) -> Self {
        let mut part = Self { is_persistent_leaf: false, ..*self };
        part.shape[dimension] = length;
        part.location += start * self.strides[dimension];
        part
    }

    /// With a stride of zero for each dimension of size 1 that grows. Nothing if another dimension differs.
    pub fn broadcast_to(&self, shape: [u64; 4]) -> Option<Self> {
        let mut strides = self.strides;
        for d in (0..4).filter(|&d| self.shape[d] != shape[d]) {
            strides[d] = (self.shape[d] == 1).then_some(0)?;
        }
        Some(Self { shape, strides, is_persistent_leaf: false, ..*self })
    }

    /// The same elements in the same order, if strides can describe them in this shape.
    pub fn reshaped(&self, shape: [u64; 4]) -> Option<Self> {
        let [whole, view] = [self.shape, shape].map(|shape| Self::contiguous(self.kind, shape, 0));
        self.seen_through(&whole, &view).filter(|reshaped| reshaped.elements() == self.elements())
    }

    /// This tensor has the shape of the contiguous tensor `whole`. Gives those of its elements that correspond to a
    /// view of `whole`, if strides can describe them. The view may reshape, permute, cut and broadcast.
    pub fn seen_through(&self, whole: &Self, view: &Self) -> Option<Self> {
        let size = whole.kind.block_bytes();
        let is_view = view.kind == whole.kind && whole.is_contiguous() && whole.contains(view) && !view.is_empty();
        if !is_view || self.shape != whole.shape || self.kind.is_quantized() || whole.kind.is_quantized() {
            return None;
        }
        let runs = self.runs();
        let first_element = (view.location - whole.location) / size;
        // How far the view gets in each run. If it went past a run's end, it would carry into the next.
        let mut reach: SmallVec<[u64; 4]> = runs.iter().map(|run| first_element / run.step % run.length).collect();
        let offset: u64 = runs.iter().zip(&reach).map(|(run, start)| run.stride * start).sum();

        let mut seen = Self { location: self.location + offset, ..self.with_shape(view.shape) };
        for d in (0..4).filter(|&d| view.shape[d] > 1) {
            let step = view.strides[d] / size;
            if step == 0 {
                seen.strides[d] = 0;
                continue;
            }
            let index = runs.iter().rposition(|run| run.step <= step)?;
            let positions = step / runs[index].step;
            reach[index] += (view.shape[d] - 1) * positions;
            if !step.is_multiple_of(runs[index].step) || reach[index] >= runs[index].length {
                return None;
            }
            seen.strides[d] = positions * runs[index].stride;
        }
        Some(seen)
    }

    fn runs(&self) -> SmallVec<[Run; 4]> {
        let (mut runs, mut step) = (SmallVec::<[Run; 4]>::new(), 1);
        for (length, stride) in self.shape.into_iter().zip(self.strides).filter(|(length, _)| *length > 1) {
            match runs.last_mut() {
                Some(last) if last.stride.checked_mul(last.length) == Some(stride) => last.length *= length,
                _ => runs.push(Run { length, stride, step }),
            }
            step *= length;
        }
        runs
    }

    /// Whether the other's bytes lie within this one's range.
    pub fn contains(&self, other: &Self) -> bool {
        let (ours, theirs) = (self.range(), other.range());
        ours.start <= theirs.start && theirs.end <= ours.end
    }

    /// Whether the same coordinates lead to the same bytes in both.
    pub fn is_same_view(&self, other: &Self) -> bool {
        self.shape == other.shape && self.range() == other.range() && self.used_strides(0).eq(other.used_strides(0))
    }

    /// Whether both are the same elements in the same order, whatever their shapes.
    pub fn has_same_elements(&self, other: &Self) -> bool {
        let are_flat = self.is_contiguous() && other.is_contiguous() && self.range() == other.range();
        self.kind == other.kind && self.producer == other.producer && (are_flat || self.is_same_view(other))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ggml::Type;

    /// The address of each element, in order.
    fn addresses(tensor: &Tensor) -> Vec<u64> {
        let address = |mut index: u64| {
            let mut address = tensor.location;
            for (size, stride) in tensor.shape.into_iter().zip(tensor.strides) {
                address += index % size * stride;
                index /= size;
            }
            address
        };
        (0..tensor.elements()).map(address).collect()
    }

    #[test]
    fn a_tensor_seen_through_a_view_has_the_elements_that_the_view_picks() {
        let whole = Tensor::contiguous(Type::F32, [4, 6, 2, 1], 4096);
        let (mut found, mut refused) = (0, 0);
        for strides in [[2, 8, 48, 0], [2, 16, 96, 0], [2, 0, 0, 0], [0, 2, 0, 0], [12, 2, 48, 0], [2, 8, 0, 0]] {
            let tensor = Tensor { kind: Type::F16, strides, location: 64, ..whole };
            let elements = addresses(&tensor);
            for number in 0..4 * 4 * 7 * 7 * 5 {
                let digit = |weight: usize, choices: &[u64]| choices[number / weight % choices.len()];
                let (sizes, steps) = ([1, 2, 4, 12], [0, 4, 8, 16, 20, 32, 96]);
                let view = Tensor {
                    shape: [digit(1, &sizes), digit(4, &sizes), 1, 1],
                    strides: [digit(16, &steps), digit(112, &steps), 0, 0],
                    location: whole.location + digit(784, &[0, 4, 8, 16, 96]),
                    ..whole
                };
                let Some(seen) = tensor.seen_through(&whole, &view) else {
                    refused += 1;
                    continue;
                };
                let picked = addresses(&view).into_iter().map(|at| elements[(at - whole.location) as usize / 4]);
                assert_eq!(addresses(&seen), picked.collect::<Vec<_>>(), "{tensor:?} through {view:?}");
                found += 1;
            }
        }
        assert!(found > 5000 && refused > 5000, "{found} were found and {refused} refused");
    }

    #[test]
    fn a_bias_for_each_channel_survives_a_reshape_unless_a_row_has_several_channels() {
        let bias = Tensor::contiguous(Type::F32, [1, 1, 6, 1], 0).broadcast_to([8, 8, 6, 1]).unwrap();
        assert_eq!(bias.reshaped([64, 3, 2, 1]).unwrap().strides[..3], [0, 4, 12]);
        assert_eq!(bias.reshaped([128, 3, 1, 1]), None);
    }
}
