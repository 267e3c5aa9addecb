//! MUL_MAT and MUL_MAT_ID. Each kernel states what it accepts, and the last one accepts everything.

use super::*;
use crate::driver::{Capabilities, DeviceSpan};
use crate::ggml::Type;
use crate::kernels::{Call, Constant, Extent, Kernel};
use crate::memory::{STRIP_ROWS, Scratch, WeightPart};

/// `Activation` in `spirv/activation.h`: 32 values in 48 bytes.
const UNIT_VALUES: u64 = 32;
const UNIT_BYTES: u64 = 48;
const MAX_VECTOR_COLUMNS: u64 = 8;
/// ggml's precision "8-bit". Lower numbers forbid quantizing the input, except 0, which leaves it to us.
const PRECISION_Q8: u32 = 30;

/// With experts, each (slot, token) is a matrix of one column, and `ids` names its weights.
pub struct Product {
    weights: Tensor,
    input: Tensor,
    ids: Option<Tensor>,
    result: Tensor,
    may_quantize_input: bool,
}

/// A call with the constants that shape its work, the grid's first two dimensions, and the group's size.
type Tiled = (Call, [u64; 2], u64);

struct Method {
    kernel: Kernel,
    accepts: fn(&Product) -> bool,
    tile: fn(&Product, &WeightPart, &Capabilities, Call) -> Tiled,
}

/// In order of preference.
const METHODS: [Method; 3] = [
    Method { kernel: Kernel::MatVec, accepts: |p| p.is_integer() && p.has_few_columns(), tile: Product::tile_mat_vec },
    Method { kernel: Kernel::MatMat, accepts: Product::is_integer, tile: Product::tile_mat_mat },
    Method { kernel: Kernel::MatVecFloat, accepts: Product::has_few_columns, tile: Product::tile_mat_vec_float },
];
const GENERAL: Method = Method { kernel: Kernel::MatMatFloat, accepts: |_| true, tile: Product::tile_mat_mat_float };

impl Product {
    pub fn select(node: &Node) -> Selection<Self> {
        // Word 0 asks for F32 sums, which ours always are, and word 1 is a hint.
        let is_routed = node.op == "MUL_MAT_ID";
        let [weights, input] = operands(node, if is_routed { 3 } else { 2 }, 4)?;
        require(node.parameters[2] == 0, "a parameter is unknown")?;
        require(GENERAL.kernel.takes(weights.kind) && input.kind.is_float(), "the types have no kernel")?;
        require(node.result.kind == Type::F32 && node.result.is_packed(), "the result is not packed F32")?;
        let may_quantize_input = node.parameters[3] == 0 || node.parameters[3] >= PRECISION_Q8;
        let mut product = Self { weights, input, ids: node.source(2), result: node.result, may_quantize_input };

        if is_routed {
            let ids = product.ids.ok_or(Declined("a source is missing"))?;
            require(ids.kind == Type::I32 && ids.shape[..2] == node.result.shape[1..3], "the ids do not fit")?;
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
        require(
            batches_fit && input[0] == length && [rows, input[1], input[3]] == [result[0], result[1], result[3]],
            "the shapes do not fit",
        )?;
        require(result[2] * result[3] <= MAX_ITEMS && rows <= MAX_ITEMS / 32, "the result is too large")?;
        Ok(product)
    }

    fn is_integer(&self) -> bool {
        self.weights.kind.is_quantized() && self.may_quantize_input && self.input.elements() <= MAX_ITEMS
    }

    fn has_few_columns(&self) -> bool {
        self.columns() <= MAX_VECTOR_COLUMNS
    }

    fn columns(&self) -> u64 {
        self.input.shape[1]
    }

    fn matrices(&self) -> u64 {
        self.result.shape[2] * self.result.shape[3]
    }

    fn tile_mat_vec(&self, part: &WeightPart, device: &Capabilities, call: Call) -> Tiled {
        let call = call.constant(Constant::Columns, self.columns());
        if !part.is_interleaved {
            return (call, [(part.rows * device.sub_group()).div_ceil(128), 1], 128);
        }
        // A slice has at least 128 values, or it would spend longer on the reduction than on its weights.
        let pieces = self.weights.shape[0] / self.weights.kind.block_values().max(128);
        let slices = if pieces >= 16 {
            16
        } else if pieces >= 8 {
            8
        } else {
            4
        };
        (call, [part.rows.div_ceil(STRIP_ROWS), 1], slices * STRIP_ROWS)
    }

    fn tile_mat_mat(&self, part: &WeightPart, device: &Capabilities, call: Call) -> Tiled {
        const GROUP: u64 = 128;
        let groups = |(rows, columns): (u64, u64)| [part.rows.div_ceil(GROUP * rows), self.columns().div_ceil(columns)];
        // The largest tile whose sums fit in half the registers, and that leaves work for every core.
        let suits = |&(rows, columns): &(u64, u64)| {
            let count = groups((rows, columns)).iter().product::<u64>() * self.matrices();
            rows * columns <= device.item_registers / 2 && columns < 2 * self.columns() && count >= 3 * device.cores
        };
        let tile = [(2, 32), (2, 16)].into_iter().find(suits).unwrap_or((1, 16));
        (call.constant(Constant::Rows, tile.0).constant(Constant::Columns, tile.1), groups(tile), GROUP)
    }

    fn tile_mat_vec_float(&self, part: &WeightPart, device: &Capabilities, call: Call) -> Tiled {
        let call = self.describe_floats(call).constant(Constant::Columns, self.columns());
        (call, [(part.rows * device.sub_group()).div_ceil(128), 1], 128)
    }

    fn tile_mat_mat_float(&self, part: &WeightPart, _: &Capabilities, call: Call) -> Tiled {
        (self.describe_floats(call), [part.rows.div_ceil(64), self.columns().div_ceil(64)], 256)
    }

    fn describe_floats(&self, call: Call) -> Call {
        call.constant(Constant::SourceType, self.weights.kind.0)
            .constant(Constant::SourceWide, is_wide(&self.weights, 8))
            .constant(Constant::SecondType, self.input.kind.0)
            .constant(Constant::SecondWide, is_wide(&self.input, 8))
    }

    /// The input as `Activation`s, with their strides.
    fn quantize_input(&self, binder: &mut Binder) -> Result<(DeviceSpan, [u64; 4])> {
        let (input, [length, columns, inner, outer]) = (&self.input, self.input.shape);
        let column_bytes = length / UNIT_VALUES * UNIT_BYTES;
        let strides = [UNIT_BYTES, column_bytes, column_bytes * columns, column_bytes * columns * inner];
        let activations = binder.memory.scratch(Scratch::Activations, strides[3] * outer)?;
        if binder.quantized.replace(*input) != Some(*input) {
            let call = Call::new(Kernel::Quantize)
                .constant(Constant::SourceType, input.kind.0)
                .constant(Constant::SourceWide, is_wide(input, 4))
                .strided(binder.input(input)?, input.strides)
                .over(Extent::in_runs(input.shape, 4))
                .pointer(activations);
            binder.push(call)?;
        }
        Ok((activations, strides))
    }

    pub fn bind(&self, binder: &mut Binder) -> Result<()> {
        let method = METHODS.iter().find(|method| (method.accepts)(self)).unwrap_or(&GENERAL);
        let weights = binder.memory.weights_for_product(&self.weights)?;
        let (input, input_strides) = match self.is_integer() {
            true => self.quantize_input(binder)?,
            false => (binder.input(&self.input)?, self.input.strides),
        };
        let (ids, result) = (binder.optional(&self.ids)?, binder.output(&self.result)?);
        let ([length, rows, weights_inner, weights_outer], [_, _, inner, outer]) =
            (self.weights.shape, self.result.shape);
        let id_strides = self.ids.map_or([0; 4], |ids| ids.strides.map(|stride| stride / 4));

        for part in weights.parts() {
            let call = part
                .pass_to(Call::new(method.kernel))
                .strided(input, input_strides)
                .pointer(result.after(4 * part.first_row))
                .sizes([length, part.rows, self.columns(), rows])
                .sizes([inner, self.input.shape[2], inner / weights_inner, outer / weights_outer])
                .pointer(ids)
                .sizes([id_strides[0], id_strides[1], weights_inner, 0]);
            let (call, [row_groups, column_groups], group_size) = (method.tile)(self, &part, &binder.device, call);
            binder.push(call.grid([row_groups, column_groups, self.matrices()], group_size))?;
        }
        Ok(())
    }
}
