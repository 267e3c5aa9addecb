//! SET_ROWS. Without ids, it is CPY, DUP and CONT into a quantized type.

use super::get_rows::{ids_by_row, require_same_rows};
use super::*;
use crate::driver::Work;
use crate::kernels::Kernel;

/// Of one value. The table that rows go to may be far larger than what a launch touches.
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
pub struct SetRows {
    pub(in crate::ops) src: Tensor,
    pub(in crate::ops) ids: Option<Tensor>,
    pub(in crate::ops) dst: Tensor,
}

impl SetRows {
    pub fn select(node: &Node) -> Selection<Operation> {
        let [src, ids] = operands(node, 3, 0)?;
        if src.is_empty() {
            return unfused(|_| Ok(()));
        }
        let ids = ids_by_row(ids);
        require(matches!(ids.kind, Type::I32 | Type::I64), "the ids are no integers")?;
        require(ids.shape[1] == src.shape[1] && repeats_into(ids.shape, src.shape), "the ids do not fit")?;
        Self::new(src, Some(ids), node.result).map(Operation::SetRows)
    }

    pub fn new(src: Tensor, ids: Option<Tensor>, dst: Tensor) -> Selection<Self> {
        require(src.kind.is_float() && Kernel::SetRows.takes(dst.kind), "the types have no kernel")?;
        require(src.has_contiguous_rows(), "the source's rows are not contiguous")?;
        require_same_rows(&src, &dst, ids.is_some())?;
        Ok(Self { src, ids, dst })
    }

    pub fn bind(&self, binder: &mut Binder) -> Result<()> {
        let Self { src, ids, dst } = self;
        let (item_values, vectorized) = if dst.kind.is_quantized() {
            (dst.kind.block_values(), is_vectorizable(src, 8))
        } else {
            let width = vector_width(&[src, dst]);
            (width, width > 1)
        };
        let arguments = kernel::SetRows {
            src: binder.strided_in_vectors(src, item_values)?,
            ids: binder.optional_strided(ids)?,
            ids_extent: Extent::of_rows(ids.unwrap_or(*src).shape),
            // The first stride of a quantized tensor is that of its blocks.
            dst: binder.strided_in_vectors(dst, item_values / dst.kind.block_values())?,
            n_dst_rows: dst.shape[1],
        };
        let consts = kernel::SetRowsConsts {
            format: dst.kind,
            has_ids: ids.is_some(),
            ids_type: ids.map_or(Type::I32, |ids| ids.kind),
            src_type: src.kind,
            dst_type: dst.kind,
            vectorized,
        };
        let items = Extent::in_vectors(src.shape, item_values);
        binder.push_over_costing(arguments, consts, items, cost::repeated(work_to_store(dst.kind), item_values))
    }
}
