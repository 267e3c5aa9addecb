//! GET_ROWS. Without ids, it is CPY, DUP and CONT out of a quantized type.

use super::*;
use crate::driver::Work;
use crate::kernels::Kernel;
use crate::kernels::kernel::get_rows::ITEM_VALUES;
use crate::ops::elementwise::Operand;

/// Of one value. The table that rows come from may be far larger than what a launch touches.
const VALUE_WORK: Work = Work { operations: 32, matrix_operations: 0, bytes: 8 };

/// ggml's ids have no dimension for the values of a row. This gives them the coordinates of the rows.
pub(super) fn ids_by_row(ids: Tensor) -> Tensor {
    ids.permuted([3, 0, 1, 2])
}

/// Ids choose along dimension 1, so with them the tensors may differ in it.
pub(super) fn require_same_rows(src: &Tensor, dst: &Tensor, has_ids: bool) -> Selection<()> {
    let others_fit = [0, 2, 3].iter().all(|&d| src.shape[d] == dst.shape[d]);
    require(others_fit && (has_ids || src.shape[1] == dst.shape[1]), "the shapes differ")
}

#[derive(Clone)]
pub struct GetRows {
    pub(in crate::ops) src: Tensor,
    pub(in crate::ops) ids: Option<Tensor>,
    pub(in crate::ops) dst: Tensor,
}

impl GetRows {
    pub fn select(node: &Node) -> Selection<Self> {
        let [mut src, ids] = operands(node, 2, 0)?;
        let (ids, mut dst) = (ids_by_row(ids), node.result);
        require(ids.kind == Type::I32 && ids.shape[1..] == dst.shape[1..], "the ids do not fit")?;
        // The kernel moves F32 without touching its bits.
        if src.kind == Type::I32 && dst.kind == Type::I32 {
            src.kind = Type::F32;
            dst.kind = Type::F32;
        }
        Self::new(src, Some(ids), dst)
    }

    pub fn new(src: Tensor, ids: Option<Tensor>, dst: Tensor) -> Selection<Self> {
        require(Kernel::GetRows.takes(src.kind) && dst.kind.is_float(), "the types have no kernel")?;
        require_same_rows(&src, &dst, ids.is_some())?;
        Ok(Self { src, ids, dst })
    }

    pub fn as_chain(&self) -> Option<Epilogue> {
        let operand = Operand::indexed(self.src, self.ids?, &self.dst, true).filter(|_| self.src.kind.is_float())?;
        Some(Epilogue { chain: Chain::load(operand), dst: self.dst })
    }

    pub fn bind(&self, binder: &mut Binder) -> Result<()> {
        let Self { src, ids, dst } = self;
        let arguments = kernel::GetRows {
            src: binder.memory.weights(src)?.argument(),
            ids: binder.optional_strided(ids)?,
            dst: binder.strided(dst)?,
            row_length: src.shape[0],
            n_src_rows: src.shape[1],
        };
        let consts = kernel::GetRowsConsts {
            has_ids: ids.is_some(),
            src_type: src.kind,
            src_vectorized: is_vectorizable(src, ITEM_VALUES),
            dst_type: dst.kind,
            dst_vectorized: is_vectorizable(dst, ITEM_VALUES),
        };
        let items = Extent::in_vectors(dst.shape, ITEM_VALUES);
        binder.push_over_costing(arguments, consts, items, cost::repeated(VALUE_WORK, ITEM_VALUES))
    }
}
