//! MUL_MAT and MUL_MAT_ID. The matrix units come first. Of the other methods each states what it accepts, and the
//! last one accepts everything.

mod activated;
mod cost;
mod made_rows;
mod matrix;
mod pieces;
mod routing;
mod tiles;
mod vector;

pub use activated::ActivatedMulMat;
pub use made_rows::bind_scratch_weights;
pub use vector::{GluMulMat, MoeDown, QkvMulMat};

use super::*;
use crate::driver::DeviceSpan;
use crate::ggml::Type;
use crate::kernels::{Call, Constant, Kernel, LegacyTile};
use crate::memory::WeightPart;
use routing::Routing;
use tiles::Tiling;

const MAX_VECTOR_COLUMNS: u64 = 8;
/// As in `spirv/matmul/src1_f16.h`.
const STAGE_VALUES: u64 = 128;
const PRECISION_Q8: u32 = 30;

/// With experts, each (slot, token) pair is a matrix of one column, and `ids` names its weights. Many pairs are
/// grouped: they become the columns of one matrix, sorted by expert.
#[derive(Clone)]
pub struct MulMat {
    pub(super) weights: Tensor,
    pub(super) input: Tensor,
    pub(super) ids: Option<Tensor>,
    /// A bias or a residual: contiguous F32, with one column or the result's.
    pub(super) bias: Option<Tensor>,
    pub(super) result: Tensor,
    /// How far ggml lets us round the input. Higher numbers are coarser, and 0 leaves it to us.
    input_precision: u32,
}

/// Where a kernel writes, with the distance between columns, and what it adds.
struct Target {
    span: DeviceSpan,
    stride: u64,
    bias: (Option<DeviceSpan>, u64),
}

struct Method {
    kernel: Kernel,
    accepts: fn(&MulMat) -> bool,
    /// The default first.
    tiles: fn(&Tiling) -> Vec<LegacyTile>,
}

/// In order of preference.
const METHODS: [Method; 3] = [
    Method { kernel: Kernel::MatVec, accepts: MulMat::is_integer_vector, tiles: tiles::mat_vec },
    Method { kernel: Kernel::MatMat, accepts: MulMat::is_integer, tiles: tiles::mat_mat },
    Method { kernel: Kernel::MatVecFloat, accepts: MulMat::has_few_columns, tiles: tiles::mat_vec_float },
];
const GENERAL: Method = Method { kernel: Kernel::MatMatFloat, accepts: |_| true, tiles: tiles::mat_mat_float };

impl MulMat {
    pub fn select(node: &Node) -> Selection<Self> {
        // Word 0 asks for F32 sums, which ours always are, and word 1 is a hint.
        let is_routed = node.op == "MUL_MAT_ID";
        let [weights, input] = operands(node, if is_routed { 3 } else { 2 }, 4)?;
        require(node.parameters[2] == 0, "a parameter is unknown")?;
        require(GENERAL.kernel.takes(weights.kind) && input.kind.is_float(), "the types have no kernel")?;
        require(node.result.kind == Type::F32 && node.result.is_contiguous(), "the result is not contiguous F32")?;
        let mut product = Self {
            weights,
            input,
            ids: node.source(2),
            bias: None,
            result: node.result,
            input_precision: node.parameters[3],
        };

        if is_routed {
            let ids = product.ids.ok_or(Declined("a source is missing"))?;
            require(ids.kind == Type::I32 && ids.shape[..2] == node.result.shape[1..3], "the ids do not fit")?;
            require(ids.strides[..2].iter().all(|stride| *stride <= MAX_ITEMS), "the ids lie too far apart")?;
            require(
                weights.shape[3] == 1 && input.shape[3] == 1 && node.result.shape[3] == 1,
                "the shapes do not fit",
            )?;
            (product.input, product.result) = (input.permuted([0, 3, 1, 2]), node.result.permuted([0, 3, 1, 2]));
        }
        let ([length, rows, inner, outer], input, result) = (weights.shape, product.input.shape, product.result.shape);
        let batches_fit = match is_routed {
            true => result[2].is_multiple_of(input[2]),
            false => result[2] == input[2] && result[2].is_multiple_of(inner) && result[3].is_multiple_of(outer),
        };
        let sizes_fit = input[0] == length && [rows, input[1], input[3]] == [result[0], result[1], result[3]];
        require(batches_fit && sizes_fit, "the shapes do not fit")?;
        require(result[2] * result[3] <= MAX_ITEMS && rows <= MAX_ITEMS / 32, "the result is too large")?;
        Ok(product)
    }

    /// Whether the whole input is converted first, so that the kernel never reads the input itself.
    pub(super) fn is_integer(&self) -> bool {
        let may_quantize = self.input_precision == 0 || self.input_precision >= PRECISION_Q8;
        self.weights.kind.is_quantized()
            && may_quantize
            && self.input.elements() <= MAX_ITEMS
            && self.halved().is_none()
    }

    fn has_few_columns(&self) -> bool {
        self.columns() <= MAX_VECTOR_COLUMNS
    }

    pub(super) fn is_integer_vector(&self) -> bool {
        self.is_integer() && self.has_few_columns()
    }

    fn columns(&self) -> u64 {
        if self.is_grouped() { self.pairs() } else { self.input.shape[1] }
    }

    pub(super) fn rows(&self) -> u64 {
        self.weights.shape[1]
    }

    pub(super) fn matrices(&self) -> u64 {
        if self.is_grouped() { 1 } else { self.pairs() }
    }

    /// The bias from a row on, and its distance between columns.
    fn bias(&self, binder: &mut Binder, first_row: u64) -> Result<(Option<DeviceSpan>, u64)> {
        let span = binder.optional(&self.bias)?.map(|span| span.after(4 * first_row));
        Ok((span, self.bias.filter(|bias| bias.shape[1] > 1).map_or(0, |_| self.rows())))
    }

    fn bind_input(&self, binder: &mut Binder) -> Result<(DeviceSpan, [u64; 4])> {
        match self.is_integer() {
            true => binder.quantized(&self.input),
            false => Ok((binder.input(&self.input)?, self.input.strides)),
        }
    }

    /// Adds `PRODUCT_PARAMETERS` of `spirv/matmul/mul_mat.h`.
    fn parameters(
        &self,
        call: Call,
        part: WeightPart,
        input: (DeviceSpan, [u64; 4]),
        target: Target,
        routing: Option<Routing>,
        binder: &mut Binder,
    ) -> Result<Call> {
        let ([length, _, weights_inner, weights_outer], [_, _, inner, outer]) = (self.weights.shape, self.result.shape);
        let id_strides = self.ids.map_or([0; 4], |ids| ids.strides.map(|stride| stride / 4));
        Ok(part
            .pass_to(call.constant(Constant::Indexed, routing.is_some()))
            .strided(input.0, input.1)
            .output(target.span)
            .sizes([length, part.rows, self.columns(), target.stride])
            .sizes([inner, self.input.shape[2], inner / weights_inner, outer / weights_outer])
            .pointer(routing.map(|routing| routing.table).or(binder.optional(&self.ids)?))
            .sizes([id_strides[0], id_strides[1], weights_inner, 0])
            .pointer(target.bias.0)
            .sizes([target.bias.1]))
    }

    /// A call of any kernel but the matrix units'.
    fn call(
        &self,
        kernel: Kernel,
        part: WeightPart,
        input: (DeviceSpan, [u64; 4]),
        routing: Option<Routing>,
        binder: &mut Binder,
    ) -> Result<Call> {
        let mut call = Call::new(kernel);
        if !self.is_integer() {
            call = call
                .constant(Constant::SourceType, self.weights.kind.0)
                .constant(Constant::SourceWide, is_vectorizable(&self.weights, 8))
                .constant(Constant::SecondType, self.input.kind.0)
                .constant(Constant::SecondWide, is_vectorizable(&self.input, 8));
        }
        let (bias, span) = (self.bias(binder, part.first_row)?, binder.output(&self.result)?.after(4 * part.first_row));
        self.parameters(call, part, input, Target { span, stride: self.rows(), bias }, routing, binder)
    }

    pub fn bind(&self, binder: &mut Binder) -> Result<()> {
        // Pieces cannot reorder the weights, so this comes first.
        let weights = binder.memory.weights_for_matmul(&self.weights)?;
        if let Some(pieces) = self.halved() {
            return pieces.iter().try_for_each(|piece| piece.bind(binder));
        }
        if let Some(units) = binder.device.matrix_units.filter(|_| self.suits_matrix_units()) {
            return self.bind_on(units, weights, None, binder);
        }
        let method = METHODS.iter().find(|method| (method.accepts)(self)).unwrap_or(&GENERAL);
        let tile_columns = match method.kernel {
            Kernel::MatMat => self.expert_columns().min(32),
            Kernel::MatMatFloat => tiles::FLOAT_TILE,
            _ => self.columns(),
        };
        let (routing, input) = (self.routing(tile_columns, binder)?, self.bind_input(binder)?);
        let row_work = self.row_work(method.kernel, tile_columns, routing);
        for (part, work) in cost::launches(weights, row_work, binder.device) {
            let mut call = self.call(method.kernel, part, input, routing, binder)?.costing(work);
            if method.kernel == Kernel::MatVec {
                call = vector::with_nothing_fused(call);
            }
            let tiling = Tiling { routing, ..Tiling::new(self, part, binder.device) };
            binder.push(tiling.offer(call, method.tiles))?;
        }
        Ok(())
    }
}
