//! MUL_MAT and MUL_MAT_ID of quantized weights in decode: alone, and in the three fusions that have kernels of their own.

use super::cost::{Arithmetic, launches};
use super::tiles::VecTile;
use super::*;
use crate::driver::Work;
use crate::kernels::FunctionInfo;
use crate::ops::cost::repeated;
use crate::ops::moe::MoeReduce;

impl MulMat {
    pub(super) fn bind_vec_q(&self, weights: Weights, binder: &mut Binder) -> Result<()> {
        let src1 = binder.quantized(&self.src1)?;
        for (part, work) in launches(weights, self.vec_q_work(1), binder.device) {
            let arguments = kernel::MulMatVecQ {
                src0: part.argument(),
                src1,
                dst: self.dst_from(part.first_row, binder)?,
                bias: self.bias_from(part.first_row, binder)?,
                shape: self.shape_argument(part.rows),
                batch: self.batch_argument(binder)?,
            };
            let (problem, mut choices) = (self.problem(part, None, binder.device), Vec::new());
            for tile @ VecTile { rows, loads, float_dot, .. } in tiles::mul_mat_vec_q(&problem) {
                let consts = kernel::MulMatVecQConsts { columns: problem.columns, rows, loads, float_dot };
                choices.push((consts, tile.grid(problem.groups(rows, problem.columns))));
            }
            binder.push(arguments.launch_tunable(problem, &choices).costing(work))?;
        }
        Ok(())
    }

    /// For this many rows, of this matmul's weights or of others like them.
    fn vec_q_work(&self, rows: u64) -> Work {
        repeated(self.row_work(Arithmetic::Dp4a, self.columns(), None), rows)
    }
}

/// Each matmul's whole weights, if they are all reordered or all plain.
fn weights_in_one_layout(matmuls: &[MulMat], binder: &mut Binder) -> Result<Option<Vec<WeightPart>>> {
    let mut parts = Vec::new();
    for matmul in matmuls {
        parts.extend(binder.memory.weights_for_matmul(&matmul.src0)?.parts());
    }
    let agree = parts.len() == matmuls.len() && parts.iter().all(|part| part.is_reordered == parts[0].is_reordered);
    Ok(agree.then_some(parts))
}

/// Two or three matmuls of one `src1`, such as Q, K and V. They share a format, except that the last may be Q6_K.
#[derive(Clone)]
pub struct QkvMulMat {
    pub(in crate::ops) matmuls: Vec<MulMat>,
}

impl QkvMulMat {
    pub const MAX_MATMULS: usize = 3;
    /// No work-group may straddle two matmuls.
    pub const ROW_MULTIPLE: u64 = tiles::MAX_VEC_ROWS;

    /// Models in Q4_K_M and Q5_K_M keep V in Q6_K in half their layers, so the kernel has that format beside those two.
    pub fn is_q6_k_beside(first: &MulMat, other: &MulMat) -> bool {
        [Type::Q4_K, Type::Q5_K].contains(&first.src0.kind)
            && other.src0.kind == Type::Q6_K
            && other.src0.is_contiguous()
    }

    pub fn bind(&self, binder: &mut Binder) -> Result<()> {
        let Self { matmuls } = self;
        let Some(parts) = weights_in_one_layout(matmuls, binder)? else {
            return matmuls.iter().try_for_each(|matmul| matmul.bind(binder));
        };
        let (first, last) = (&matmuls[0], matmuls.len() - 1);
        let src1 = binder.quantized(&first.src1)?;
        let (q, v) = (first.qkv_output(binder)?, matmuls[last].qkv_output(binder)?);
        // Of two matmuls the second takes V's parameters, since only those may be Q6_K. No group then reaches K's.
        let (wk, k) = if matmuls.len() == Self::MAX_MATMULS {
            (parts[1].argument(), matmuls[1].qkv_output(binder)?)
        } else {
            (parts[0].argument().unread(), kernel::QkvOutput { dst: None, bias: None, bias_stride: 0, n_rows: 0 })
        };
        let arguments = kernel::MulMatVecQQkv {
            wq: parts[0].argument(),
            wk,
            wv: parts[last].argument(),
            src1: src1.data,
            row_length: first.k(),
            q,
            k,
            v,
        };

        let all_rows = q.n_rows + k.n_rows + v.n_rows;
        let problem = Problem { rows: all_rows, ..first.problem(parts[0], None, binder.device) };
        let (v_is_q6_k, mut choices) = (Self::is_q6_k_beside(first, &matmuls[last]), Vec::new());
        for tile @ VecTile { rows, loads, float_dot, .. } in tiles::mul_mat_vec_q(&problem) {
            let consts = kernel::MulMatVecQQkvConsts { v_is_q6_k, columns: problem.columns, rows, loads, float_dot };
            choices.push((consts, tile.grid(problem.groups(rows, problem.columns))));
        }
        binder.push(arguments.launch_tunable(problem, &choices).costing(first.vec_q_work(all_rows)))
    }
}

impl MulMat {
    fn qkv_output(&self, binder: &mut Binder) -> Result<kernel::QkvOutput> {
        let (dst, bias) = (binder.span(&self.dst)?, self.bias_from(0, binder)?);
        Ok(kernel::QkvOutput { dst: Some(dst), bias: bias.data, bias_stride: bias.stride, n_rows: self.rows() })
    }
}

/// The gate and up matmuls of a feed-forward layer with their GLU. Their weights have one type and shape.
#[derive(Clone)]
pub struct GluMulMat {
    /// The `dst` of the first is that of the GLU.
    pub(in crate::ops) gate_and_up: Box<[MulMat; 2]>,
    pub(in crate::ops) glu: &'static FunctionInfo,
    pub(in crate::ops) glu_parameters: [f32; 4],
}

impl GluMulMat {
    pub const ROW_MULTIPLE: u64 = kernel::mul_mat_vec_q_glu::GLU_ROWS;

    pub fn bind(&self, binder: &mut Binder) -> Result<()> {
        let gate = &self.gate_and_up[0];
        let parts = match weights_in_one_layout(&self.gate_and_up[..], binder)? {
            Some(parts) => parts,
            // Two launches would need memory for their results, which this step does not have. So both become plain.
            None => {
                let mut parts = Vec::new();
                for MulMat { src0, .. } in self.gate_and_up.iter() {
                    parts.extend(Weights::plain(*src0, binder.span(src0)?).parts());
                }
                parts
            }
        };
        let arguments = kernel::MulMatVecQGlu {
            gate: parts[0].argument(),
            up: parts[1].argument(),
            src1: binder.quantized(&gate.src1)?,
            dst: binder.span(&gate.dst)?,
            dst_q8_1: binder.quantized_output(&gate.dst)?,
            glu_parameters: self.glu_parameters,
            shape: gate.shape_argument(gate.rows()),
            batch: gate.batch_argument(binder)?,
        };

        let problem = gate.problem(parts[0], None, binder.device);
        let (glu, mut choices) = (self.glu.function, Vec::new());
        for tile @ VecTile { rows, loads, float_dot, .. } in tiles::mul_mat_vec_q_glu(&problem) {
            let consts = kernel::MulMatVecQGluConsts { glu, columns: problem.columns, rows, loads, float_dot };
            choices.push((consts, tile.grid(problem.groups(Self::ROW_MULTIPLE, problem.columns))));
        }
        binder.push(arguments.launch_tunable(problem, &choices).costing(gate.vec_q_work(2 * gate.rows())))
    }
}

/// The down matmul of an MoE layer with the weighted sum of each token's experts.
pub struct MoeDown {
    pub(in crate::ops) down: MulMat,
    pub(in crate::ops) reduce: Box<MoeReduce>,
}

impl MoeDown {
    /// More would not leave each expert two slices of a work-group.
    pub const MAX_USED_EXPERTS: u64 = 16;

    pub fn bind(&self, binder: &mut Binder) -> Result<()> {
        let Self { down, reduce } = self;
        let parts: Vec<_> = binder.memory.weights_for_matmul(&down.src0)?.parts().collect();
        let [part @ WeightPart { is_reordered: true, .. }] = parts[..] else {
            down.bind(binder)?;
            return reduce.bind(binder);
        };
        let arguments = kernel::MulMatVecQMoeDown {
            src0: part.argument(),
            src1: binder.quantized(&down.src1)?,
            expert_weights: binder.span(&reduce.weights)?,
            dst: binder.span(&reduce.result)?,
            bias: kernel::Bias { data: binder.optional_span(&reduce.bias)?, stride: down.rows() },
            shape: down.shape_argument(part.rows),
            batch: down.batch_argument(binder)?,
        };

        let [_, _, used_experts, tokens] = down.dst.shape;
        let (problem, mut choices) = (down.problem(part, None, binder.device), Vec::new());
        for tile @ VecTile { rows, loads, float_dot, .. } in tiles::mul_mat_vec_q_moe_down(&problem, used_experts) {
            let consts = kernel::MulMatVecQMoeDownConsts { used_experts, columns: 1, rows, loads, float_dot };
            choices.push((consts, tile.grid([part.rows.div_ceil(rows), 1, tokens])));
        }
        binder.push(arguments.launch_tunable(problem, &choices).costing(down.vec_q_work(part.rows)))
    }
}
