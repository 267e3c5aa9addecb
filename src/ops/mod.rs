//! Lowers nodes to kernel calls. Each family has a folder, with the same name as its kernels' folder in `spirv/`.
//! Nothing here touches a device.
//!
//! [`select`] is `supports_op`. It looks only at op, types, shapes, strides and parameters, since ggml asks before
//! tensors have addresses. [`Operation::bind`] adds addresses and layouts, and chooses the kernel. It cannot decline
//! a selected node, but it refuses a fusion that this kernel cannot compute.

#![forbid(unsafe_code)]

mod attention;
mod binder;
mod conv;
mod conversions;
mod copy;
mod cost;
mod elementwise;
mod fallback;
mod fusion;
mod grid;
mod matmul;
mod moe;
mod norm;
mod recurrent;
mod reduce;
mod settings;
mod sort;
#[cfg(test)]
mod tests;
mod train;

use binder::NOT_QUANTIZED;
pub use binder::{Binder, QuantizedResult};
pub use fallback::Fallback;
pub use fusion::{RING_BYTES, Step, schedule};
pub use settings::Settings;

use crate::driver::DeviceSpan;
use crate::error::{Error, Result};
use crate::ggml::{Node, Tensor, Type};
use crate::kernels::kernel::device::MAX_GROUP_SIZE;
use crate::kernels::{Call, Extent, Grid, Launcher, MAX_ITEMS, kernel};
use elementwise::{Chain, Epilogue};
use grid::{RowChunks, require_groups};
use std::rc::Rc;

/// More than any device holds, and few enough that sizes in bytes cannot overflow. Strides of zero allow any number.
const MAX_ELEMENTS: u64 = 1 << 40;

/// Why a node is left to another backend.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Declined(&'static str);

type Selection<T> = std::result::Result<T, Declined>;

type Bind = dyn Fn(&mut Binder) -> Result<()>;

macro_rules! operations {
    ($($family:ident::$name:ident),* $(,)?) => {
        #[derive(Clone)]
        #[expect(clippy::large_enum_variant, reason = "most kinds are large, and the rules match on their fields")]
        pub enum Operation {
            $($name($family::$name),)*
            /// An op that no fusion looks into. It is just the function that binds it.
            Unfused(Rc<Bind>),
        }

        impl Operation {
            pub fn bind(&self, binder: &mut Binder) -> Result<()> {
                match self {
                    $(Self::$name(operation) => operation.bind(binder),)*
                    Self::Unfused(bind) => bind(binder),
                }
            }
        }
    };
}

operations!(
    attention::FlashAttn,
    attention::QkvNormRope,
    attention::Rope,
    attention::SoftMax,
    conv::Convolution,
    conv::Im2col,
    copy::Concat,
    copy::Cpy,
    copy::GetRows,
    copy::Repeat,
    copy::SetRows,
    elementwise::Elementwise,
    elementwise::MapChain,
    matmul::Hadamard,
    matmul::MergedMulMat,
    matmul::MoeDown,
    matmul::MulMat,
    matmul::SharedGlu,
    moe::AddId,
    moe::MoeReduce,
    moe::TopkMoe,
    norm::Norm,
    norm::ResidentNorm,
    recurrent::Recurrence,
    recurrent::SsmConv,
    recurrent::SsmConvState,
    reduce::SumRows,
    sort::Argsort,
);

pub fn select(node: &Node, settings: &Settings) -> Selection<Operation> {
    // Graphs hold empty nodes for what one batch does not need. Declining them would split the graph for nothing.
    if node.result.is_empty() {
        return unfused(|_| Ok(()));
    }
    for tensor in node.tensors() {
        require(tensor.kind.is_known(), "a type is unknown")?;
        require(tensor.shape.iter().all(|size| *size <= MAX_ITEMS), "a dimension is too long")?;
        require(tensor.elements() <= MAX_ELEMENTS, "a tensor has too many elements")?;
        require(tensor.shape[0].is_multiple_of(tensor.kind.block_values()), "a row ends inside a block")?;
        require(
            tensor.used_strides(0).all(|stride| stride.is_multiple_of(tensor.kind.alignment())),
            "a stride is misaligned",
        )?;
        require(!tensor.kind.is_quantized() || tensor.has_contiguous_rows(), "quantized blocks are not adjacent")?;
    }
    require(!node.result.is_aliased(), "the result overlaps itself")?;
    let takes_empty_sources = matches!(node.op, "SET_ROWS" | "CONCAT" | "SET" | "ACC" | "PAD");
    if !takes_empty_sources && node.tensors().any(Tensor::is_empty) {
        return elementwise::sum_of_nothing(node);
    }
    match node.op {
        "MUL_MAT" | "MUL_MAT_ID" => matmul::select(node),
        "OUT_PROD" => matmul::out_prod(node),
        "SOLVE_TRI" => matmul::solve_tri(node),

        "FLASH_ATTN_EXT" if !settings.flash_attention => Err(Declined("GGML_SYCL_ENABLE_FLASH_ATTN is off")),
        "FLASH_ATTN_EXT" => attention::FlashAttn::select(node).map(Operation::FlashAttn),
        "SOFT_MAX" => attention::SoftMax::select(node).map(Operation::SoftMax),
        "ROPE" | "ROPE_BACK" => attention::Rope::select(node).map(Operation::Rope),
        "LIGHTNING_INDEXER" => attention::lightning_indexer(node),
        "TOP_K_MASK" => attention::top_k_mask(node),

        "ADD_ID" => moe::AddId::select(node).map(Operation::AddId),

        "SSM_CONV" => recurrent::SsmConv::select(node).map(Operation::SsmConv),
        "SSM_SCAN" => recurrent::ssm_scan(node),
        "GATED_DELTA_NET" => recurrent::gated_delta_net(node, settings),
        "GATED_LINEAR_ATTN" | "RWKV_WKV6" | "RWKV_WKV7" => recurrent::linear_attention(node),

        "NORM" | "RMS_NORM" | "L2_NORM" => norm::Norm::select(node).map(Operation::Norm),
        "GROUP_NORM" => norm::group_norm(node),

        "SUM_ROWS" | "MEAN" => reduce::SumRows::select(node).map(Operation::SumRows),
        "SUM" => reduce::sum(node, settings),
        "CUMSUM" => reduce::cumsum(node),
        "ARGMAX" => reduce::argmax(node),
        "COUNT_EQUAL" => reduce::count_equal(node),

        "ARGSORT" => sort::Argsort::select(node).map(Operation::Argsort),
        "TOP_K" => sort::top_k(node),

        "CPY" | "DUP" | "CONT" => copy::cpy(node),
        "GET_ROWS" => copy::GetRows::select(node).map(Operation::GetRows),
        "SET_ROWS" => copy::SetRows::select(node),
        "CONCAT" => copy::Concat::select(node).map(Operation::Concat),
        "SET" | "ACC" => copy::set_or_acc(node),
        "PAD" => copy::pad(node),
        "PAD_REFLECT_1D" => copy::pad_reflect_1d(node),
        "REPEAT" => copy::Repeat::select(node).map(Operation::Repeat),
        "ROLL" => copy::roll(node),
        "WIN_PART" => copy::win_part(node),
        "WIN_UNPART" => copy::win_unpart(node),
        "GET_REL_POS" => copy::get_rel_pos(node),

        "IM2COL" => conv::im2col(node),
        "IM2COL_3D" => conv::im2col_3d(node),
        "IM2COL_BACK" => conv::im2col_back(node),
        "COL2IM_1D" => conv::col2im_1d(node),
        "CONV_2D" => conv::conv_2d(node),
        "CONV_3D" => conv::conv_3d(node),
        "CONV_TRANSPOSE_1D" | "CONV_TRANSPOSE_2D" => conv::conv_transpose(node),
        "CONV_2D_DW" => conv::conv_2d_dw(node),
        "POOL_1D" | "POOL_2D" => conv::pool(node),
        "POOL_2D_BACK" => conv::pool_2d_back(node),
        "UPSCALE" => conv::upscale(node),

        "SOFT_MAX_BACK" => train::soft_max_back(node),
        "RMS_NORM_BACK" => train::rms_norm_back(node),
        "REPEAT_BACK" => train::repeat_back(node),
        "GET_ROWS_BACK" => train::get_rows_back(node),
        "CROSS_ENTROPY_LOSS" => train::cross_entropy_loss(node),
        "CROSS_ENTROPY_LOSS_BACK" => train::cross_entropy_loss_back(node),
        "OPT_STEP_ADAMW" => train::opt_step_adamw(node),
        "OPT_STEP_SGD" => train::opt_step_sgd(node),

        "ADD_REL_POS" => elementwise::add_rel_pos(node),
        "TIMESTEP_EMBEDDING" => elementwise::timestep_embedding(node),
        "TRI" | "DIAG" | "DIAG_MASK_INF" | "DIAG_MASK_ZERO" => elementwise::tri(node),
        "ARANGE" => elementwise::arange(node),
        "DSV4_HC_PRE" => elementwise::dsv4_hc_pre(node),
        "DSV4_HC_POST" => elementwise::dsv4_hc_post(node),
        "DSV4_HC_COMB" => elementwise::dsv4_hc_comb(node),

        "SLEEP" => Err(Declined("kernels have no clock to wait on")),
        // ADD, MUL, SCALE, the functions of UNARY and GLU, and all other rows of `spirv/elementwise/functions.h`.
        _ => elementwise::Elementwise::select(node).map(Operation::Elementwise),
    }
}

/// Whether ggml may give us this node.
pub fn supports(node: &Node, settings: &Settings) -> Selection<()> {
    if Node::is_view(node.op) { Ok(()) } else { select(node, settings).map(drop) }
}

/// The number of tokens that a node works on, by which ggml's scheduler decides to move weights to us.
pub fn batch_size(node: &Node) -> u64 {
    match node.op {
        "GET_ROWS" => 0,
        "MUL_MAT" => node.result.shape[1],
        "MUL_MAT_ID" | "ROPE" => node.result.shape[2],
        _ => node.result.rows(),
    }
}

fn unfused(bind: impl Fn(&mut Binder) -> Result<()> + 'static) -> Selection<Operation> {
    Ok(Operation::Unfused(Rc::new(bind)))
}

fn require(condition: bool, otherwise: &'static str) -> Selection<()> {
    condition.then_some(()).ok_or(Declined(otherwise))
}

/// While an operation is bound, refuses a fusion. It must hold for every operation that is not fused.
fn fits(condition: bool, otherwise: &'static str) -> Result<()> {
    if condition { Ok(()) } else { Err(Error::Invalid(otherwise.into())) }
}

/// The node's first `N` sources, which must be present. The lowering knows `sources` sources and `words` words of
/// `op_params`. A node with more is declined, since a newer ggml may have given the op another meaning with them.
fn operands<const N: usize>(node: &Node, sources: usize, words: usize) -> Selection<[Tensor; N]> {
    require(node.sources.len() <= sources, "a source is unknown")?;
    require(node.parameters[words..].iter().all(|word| *word == 0), "a parameter is unknown")?;
    let mut found = [node.result; N];
    for (index, tensor) in found.iter_mut().enumerate() {
        *tensor = node.source(index).ok_or(Declined("a source is missing"))?;
    }
    Ok(found)
}

fn require_f32<'a>(tensors: impl IntoIterator<Item = &'a Tensor>) -> Selection<()> {
    require(tensors.into_iter().all(|tensor| tensor.kind == Type::F32), "a type is not F32")
}

/// For kernels that number their items across a whole tensor.
fn require_flat_index(tensor: &Tensor) -> Selection<()> {
    require(tensor.elements() <= MAX_ITEMS, "a tensor has too many elements")
}

/// Whether `part`, repeated, covers `whole`.
fn repeats_into(part: [u64; 4], whole: [u64; 4]) -> bool {
    part.into_iter().zip(whole).all(|(part, whole)| whole.is_multiple_of(part))
}

/// Whether a float tensor can be read and written in aligned vectors of `values` elements.
fn is_vectorizable(tensor: &Tensor, values: u64) -> bool {
    let vector_bytes = (values * tensor.kind.block_bytes()).min(16);
    tensor.kind.is_float()
        && tensor.shape[0].is_multiple_of(values)
        && tensor.has_contiguous_rows()
        && tensor.rows_align_to(vector_bytes)
}

/// The strides for a kernel that counts dimension 0 in vectors of `width` elements.
fn vector_strides(tensor: &Tensor, width: u64) -> [u64; 4] {
    let [first, a, b, c] = tensor.strides;
    [first * width, a, b, c]
}

/// How many elements an item loads and stores at once: four if all the tensors allow it, else one.
fn vector_width(tensors: &[&Tensor]) -> u64 {
    if tensors.iter().all(|tensor| is_vectorizable(tensor, 4)) { 4 } else { 1 }
}

/// A work-group for a row with this many pieces of work. Few sizes mean few builds.
fn row_group_size(pieces: u64) -> u64 {
    if pieces <= 128 { 32 } else { 256 }
}
