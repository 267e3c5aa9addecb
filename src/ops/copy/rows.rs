//! GET_ROWS and SET_ROWS. Without ids, they are the copies out of and into quantized formats.

use super::*;
use crate::driver::Work;
use crate::ggml::Type;
use crate::kernels::{Call, Constant, Extent, Kernel};

/// Ids have no dimension of their own for the values of a row.
fn by_row(ids: Tensor) -> Tensor {
    ids.permuted([3, 0, 1, 2])
}

/// Of one value. The table that rows come from or go to may be far larger than what a launch touches.
fn work_to_store(kind: Type) -> Work {
    let operations = match kind.name() {
        // These search a grid of hundreds of points for every eight values, at each of several scales.
        "iq1_s" | "iq1_m" | "iq2_xxs" | "iq2_xs" | "iq2_s" | "iq3_xxs" | "iq3_s" => 20_000,
        // These try some twenty scales.
        _ if kind.block_values() > 32 => 500,
        _ => 32,
    };
    Work { operations, matrix_operations: 0, bytes: 8 }
}

#[derive(Clone)]
pub struct GetRows {
    pub(in crate::ops) source: Tensor,
    pub(in crate::ops) ids: Option<Tensor>,
    pub(in crate::ops) result: Tensor,
}

impl GetRows {
    pub fn select(node: &Node) -> Selection<Self> {
        let ([mut source, ids], mut result) = (operands(node, 2, 0)?, node.result);
        let ids = by_row(ids);
        require(ids.kind == Type::I32 && ids.shape[1..] == result.shape[1..], "the ids do not fit")?;
        // The kernel moves F32 without touching its bits.
        if source.kind == Type::I32 && result.kind == Type::I32 {
            (source.kind, result.kind) = (Type::F32, Type::F32);
        }
        Self::new(source, Some(ids), result)
    }

    pub fn new(source: Tensor, ids: Option<Tensor>, result: Tensor) -> Selection<Self> {
        require(Kernel::GetRows.takes(source.kind) && result.kind.is_float(), "the types have no kernel")?;
        let rows_fit = ids.is_some() || source.shape[1] == result.shape[1];
        require(rows_fit && [0, 2, 3].iter().all(|&d| source.shape[d] == result.shape[d]), "the shapes differ")?;
        Ok(Self { source, ids, result })
    }

    pub fn bind(&self, binder: &mut Binder) -> Result<()> {
        let (source, result) = (&self.source, &self.result);
        let call = Call::new(Kernel::GetRows)
            .constant(Constant::Indexed, self.ids.is_some())
            .constant(Constant::SourceType, source.kind.0)
            .constant(Constant::SourceWide, is_vectorizable(source, 8))
            .constant(Constant::TargetType, result.kind.0)
            .constant(Constant::SecondWide, is_vectorizable(result, 8));
        let call = (binder.memory.weights(source)?.pass_to(call))
            .strided(binder.optional(&self.ids)?, self.ids.map_or([0; 4], |ids| ids.strides))
            .strided(binder.output(result)?, result.strides)
            .sizes([source.shape[0], source.shape[1]]);
        push_over_costing(
            binder,
            call,
            Extent::in_vectors(result.shape, 8),
            cost::repeated(work_to_store(result.kind), 8),
        )
    }
}

#[derive(Clone)]
pub struct SetRows {
    pub(in crate::ops) source: Tensor,
    pub(in crate::ops) ids: Option<Tensor>,
    pub(in crate::ops) target: Tensor,
}

impl SetRows {
    pub fn select(node: &Node) -> Selection<Operation> {
        let [source, ids] = operands(node, 3, 0)?;
        if source.is_empty() {
            return unfused(|_| Ok(()));
        }
        let ids = by_row(ids);
        require(matches!(ids.kind, Type::I32 | Type::I64), "the ids are no integers")?;
        require(ids.shape[1] == source.shape[1] && repeats_into(ids.shape, source.shape), "the ids do not fit")?;
        Self::new(source, Some(ids), node.result).map(Operation::SetRows)
    }

    pub fn new(source: Tensor, ids: Option<Tensor>, target: Tensor) -> Selection<Self> {
        require(source.kind.is_float() && Kernel::SetRows.takes(target.kind), "the types have no kernel")?;
        require(source.has_contiguous_rows(), "the source's rows are not contiguous")?;
        let rows_fit = ids.is_some() || source.shape[1] == target.shape[1];
        require(rows_fit && [0, 2, 3].iter().all(|&d| source.shape[d] == target.shape[d]), "the shapes differ")?;
        Ok(Self { source, ids, target })
    }

    pub fn bind(&self, binder: &mut Binder) -> Result<()> {
        let (source, target, ids) = (&self.source, &self.target, self.ids.unwrap_or(self.source));
        let (run, wide, target_strides) = if target.kind.is_quantized() {
            (target.kind.block_values(), is_vectorizable(source, 8), target.strides)
        } else {
            let run = vector_width(&[source, target]);
            (run, run > 1, vector_strides(target, run))
        };
        let call = Call::new(Kernel::SetRows)
            .format(target.kind)
            .constant(Constant::Indexed, self.ids.is_some())
            .constant(Constant::SourceType, source.kind.0)
            .constant(Constant::SourceWide, wide)
            .constant(Constant::SecondType, ids.kind.0)
            .constant(Constant::TargetType, target.kind.0)
            .strided(binder.input(source)?, vector_strides(source, run))
            .strided(binder.optional(&self.ids)?, ids.strides)
            .extent(Extent::of_rows(ids.shape))
            .strided(binder.output(target)?, target_strides)
            .sizes([target.shape[1]]);
        push_over_costing(
            binder,
            call,
            Extent::in_vectors(source.shape, run),
            cost::repeated(work_to_store(target.kind), run),
        )
    }
}
