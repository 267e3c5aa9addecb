//! The parts that each operation can play in a fusion. The rules know operations mostly by these.
//!
//! A *map* computes each element from the same element of its sources: an element-wise function, a cast or a copy. An
//! *anchor* does more, and has a kernel into which maps can go, as its prologue or its epilogue.

use crate::driver::DeviceProfile;
use crate::ggml::Tensor;
use crate::kernels::kernel::RecurrenceRule;
use crate::ops::attention::{DstIndexing, Projection, QkvNormRope};
use crate::ops::conversions::Converted;
use crate::ops::{Chain, Epilogue, Operation};
use smallvec::SmallVec;

/// A source that an anchor can compute for itself.
pub struct Prologue<'a> {
    pub source: Tensor,
    /// Nothing while the source is loaded.
    pub chain: &'a mut Option<Chain>,
}

impl Operation {
    /// The chain and the result of a map.
    pub(super) fn as_chain(&self) -> Option<Epilogue> {
        match self {
            Self::AddId(map) => map.as_chain(),
            Self::Cpy(map) => map.as_chain(),
            Self::Elementwise(map) => map.as_chain(),
            Self::GetRows(map) => map.as_chain(),
            Self::MapChain(map) => Some(map.0.clone()),
            Self::Repeat(map) => map.as_chain(),
            _ => None,
        }
    }

    /// In the form that has the most room for fusions.
    pub(super) fn as_anchor(&self) -> Self {
        match self {
            Self::Rope(rope) => {
                let copy = Projection::copy(rope.src, rope.dst, DstIndexing::Direct);
                let projections = vec![Projection { has_rope: true, ..copy }];
                Self::QkvNormRope(QkvNormRope { projections, rotation: Some(rope.rotation.clone()) })
            }
            _ => self.clone(),
        }
    }

    /// The epilogue that stores this result.
    pub(super) fn epilogue_of(&mut self, result: &Tensor) -> Option<&mut Epilogue> {
        let epilogue = match self {
            Self::Convolution(anchor) => anchor.epilogue.as_mut()?,
            Self::FlashAttn(anchor) => &mut anchor.epilogue,
            Self::Hadamard(anchor) => &mut anchor.epilogue,
            Self::MoeDown(anchor) => &mut anchor.epilogue,
            Self::MoeReduce(anchor) => &mut anchor.epilogue,
            Self::MulMat(anchor) => &mut anchor.epilogue,
            Self::Norm(anchor) => &mut anchor.epilogue,
            Self::SsmConv(anchor) => &mut anchor.epilogue,
            Self::SsmConvState(anchor) => &mut anchor.epilogue,
            Self::TopkMoe(anchor) => &mut anchor.epilogue,
            Self::QkvNormRope(anchor) => match &mut anchor.projections[..] {
                [Projection { epilogue, hadamard_length: 1, indexing: DstIndexing::Direct, .. }] => epilogue,
                _ => return None,
            },
            _ => return None,
        };
        (epilogue.dst.producer == result.producer).then_some(epilogue)
    }

    pub(super) fn prologues(&mut self, device: &DeviceProfile) -> Vec<Prologue<'_>> {
        match self {
            Self::MoeReduce(anchor) => vec![Prologue { source: anchor.terms, chain: &mut anchor.prologue }],
            Self::MulMat(anchor) if anchor.matrix_units_on(device).is_some() && anchor.image.is_none() => {
                vec![Prologue { source: anchor.src1, chain: &mut anchor.prologue }]
            }
            Self::Recurrence(anchor) => {
                let decay = Some(anchor.decay)
                    .filter(|_| anchor.rule == RecurrenceRule::DeltaNet && !anchor.has_decay_vector());
                let sources = [(anchor.rate, &mut anchor.fused.rate), (decay, &mut anchor.fused.decay)];
                sources.into_iter().filter_map(|(source, chain)| Some(Prologue { source: source?, chain })).collect()
            }
            _ => Vec::new(),
        }
    }

    /// The sources that its kernels read as fast with any strides, as long as the rows are contiguous.
    pub(super) fn strided_sources(&mut self) -> Vec<&mut Tensor> {
        match self {
            Self::FlashAttn(anchor) => vec![&mut anchor.q, &mut anchor.k, &mut anchor.v],
            Self::GetRows(load) => vec![&mut load.src],
            Self::Hadamard(anchor) => vec![&mut anchor.src],
            Self::MulMat(anchor) => vec![&mut anchor.src1],
            Self::Norm(anchor) if !anchor.has_channels => vec![&mut anchor.src0],
            Self::Recurrence(anchor) => vec![&mut anchor.q, &mut anchor.k, &mut anchor.v],
            Self::Rope(anchor) => vec![&mut anchor.src],
            _ => Vec::new(),
        }
    }

    /// The sources that it takes in another form, which their kernels may be able to write.
    pub(super) fn converted_sources(&self, device: &DeviceProfile) -> SmallVec<[Converted; 2]> {
        let matmuls = match self {
            Self::MergedMulMat(merged) => [merged.members.first(), None],
            Self::MoeDown(fused) => [Some(&fused.down), fused.shared.as_deref()],
            Self::MulMat(matmul) => [Some(matmul), None],
            Self::SharedGlu(fused) => [Some(&fused.routed), None],
            _ => [None; 2],
        };
        matmuls.into_iter().flatten().filter_map(|matmul| matmul.converted_src1(device)).collect()
    }
}
