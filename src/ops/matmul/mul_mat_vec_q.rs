//! MUL_MAT and MUL_MAT_ID of quantized weights in decode: alone, and as gate and up.

use super::cost::{Arithmetic, launches};
use super::*;
use crate::driver::Work;
use crate::kernels::Word;
use crate::kernels::kernel::vec_glu::GLU_ROWS;
use crate::ops::cost::repeated;

/// A tunable call of a kernel with `dp4a`, or for a narrow batch of its twin on the matrix units. The two have the same
/// parameters and nearly the same constants, but each has generated structs of its own.
macro_rules! vec_q_call {
    (
        $binder:ident, $problem:ident, $is_narrow:expr, $tiles:expr;
        $dp4a:ident | $xmx:ident { $($argument:ident $(: $value:expr)?),* };
        |$tile:ident| $dp4a_consts:ident | $xmx_consts:ident { $($constant:ident $(: $setting:expr)?),* }, $groups:expr
    ) => {
        if $is_narrow {
            let $problem = tiles::Problem { columns: $problem.columns.next_multiple_of(8), is_narrow: true, ..$problem };
            let choice = |$tile: tiles::VecTile| {
                let (columns, rows, loads) = ($problem.columns, $tile.rows, $tile.loads);
                (kernel::$xmx_consts { columns, rows, loads, $($constant $(: $setting)?),* }, $tile.grid($groups))
            };
            let choices = Vec::from_iter($tiles.into_iter().map(choice));
            $binder.tunable(kernel::$xmx { $($argument $(: $value)?),* }, $problem, &choices)
        } else {
            let choice = |$tile: tiles::VecTile| {
                let (columns, rows, loads, float_dot) = ($problem.columns, $tile.rows, $tile.loads, $tile.float_dot);
                let consts = kernel::$dp4a_consts { columns, rows, loads, float_dot, $($constant $(: $setting)?),* };
                (consts, $tile.grid($groups))
            };
            let choices = Vec::from_iter($tiles.into_iter().map(choice));
            $binder.tunable(kernel::$dp4a { $($argument $(: $value)?),* }, $problem, &choices)
        }
    };
}
pub(super) use vec_q_call;

impl MulMat {
    pub(super) fn bind_vec_q(&self, weights: Weights, binder: &mut Binder) -> Result<()> {
        let src1 = self.quantized_src1(binder)?;
        let output = Output::of(&self.epilogue, binder)?;
        for (part, work) in launches(weights, self.vec_q_work(1), binder.device) {
            let Output { chains, dst } = output.starting_at(part.first_row);
            let (shape, batch) = (self.shape_argument(part.rows), self.batch_argument(binder)?);
            let problem = self.problem(part, None, binder.device);
            let call = vec_q_call! {
                binder, problem, self.is_narrow_on(&binder.device), tiles::mul_mat_vec_q(&problem);
                MulMatVecQ | MulMatVecXmx { src0: part.argument(), src1, dst, shape, batch, chains };
                |tile| MulMatVecQConsts | MulMatVecXmxConsts {}, problem.groups(tile.rows, problem.columns)
            };
            binder.push(call.costing(work))?;
        }
        Ok(())
    }

    pub(super) fn bind_vec_q_glu(&self, up: Tensor, binder: &mut Binder) -> Result<()> {
        let (gate, types) = (self.src0, [self.src0.kind, up.kind]);
        self.check_glu(up)?;
        let parts = whole_weights([gate, up], binder)?;
        let problem = with_mixed_formats(self.problem(parts[0], None, binder.device), &types)?;
        let (chains, dst) = binder.epilogue(&self.epilogue)?;
        let (src1, dst_q8_1) = (self.quantized_src1(binder)?, binder.quantized_output(&self.epilogue.dst)?);
        let (shape, batch) = (self.shape_argument(self.rows()), self.batch_argument(binder)?);
        let call = vec_q_call! {
            binder, problem, self.is_narrow_on(&binder.device), tiles::mul_mat_vec_q_glu(&problem);
            MulMatVecQGlu | MulMatVecXmxGlu {
                gate: parts[0].argument(), up: parts[1].argument(), src1, dst, dst_q8_1, shape, batch, chains
            };
            |tile| MulMatVecQGluConsts | MulMatVecXmxGluConsts {
                gate_type: gate.kind, up_type: up.kind, short_block_loads: tile.short_block_loads(&problem, &types)
            }, problem.groups(GLU_ROWS, problem.columns)
        };
        binder.push(call.costing(self.vec_q_work(2 * self.rows())))
    }

    pub(super) fn check_glu(&self, up: Tensor) -> Result<()> {
        fits(self.src0.kind != up.kind || self.src0.strides == up.strides, "the strides of gate and up differ")?;
        fits(self.rows().is_multiple_of(GLU_ROWS), "the rows are not whole blocks")?;
        self.epilogue.require_contiguous_f32()?;
        self.epilogue.require_vectorizable_operands()
    }

    /// For this many rows, of this matmul's weights or of others like them.
    pub(super) fn vec_q_work(&self, rows: u64) -> Work {
        repeated(self.row_work(Arithmetic::Dp4a, self.columns(), None), rows)
    }
}

/// Each tensor's rows as one part. They must all be reordered, or all be plain.
pub(super) fn whole_weights(tensors: impl IntoIterator<Item = Tensor>, binder: &mut Binder) -> Result<Vec<WeightPart>> {
    let mut all = Vec::<WeightPart>::new();
    for tensor in tensors {
        let parts: Vec<_> = binder.memory.weights_for_matmul(&tensor)?.parts().collect();
        all.push(parts[0]);
        fits(parts.len() == 1 && parts[0].is_reordered == all[0].is_reordered, "the layouts differ")?;
    }
    Ok(all)
}

/// The problem with that one of the formats whose registers limit the tile.
pub(super) fn with_mixed_formats(problem: Problem, types: &[Type]) -> Result<Problem> {
    fits(types.iter().all(|kind| kernel::MixableFormat::from_word(kind.0).is_some()), "a format has no kernel")?;
    let limiting = types.iter().max_by_key(|kind| (**kind == Type::Q3_K, kind.block_values()));
    Ok(Problem { format: *limiting.expect("there is a matmul"), ..problem })
}
