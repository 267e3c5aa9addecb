//! MUL_MAT and MUL_MAT_ID: which kernel takes a matmul, and the arguments that all those kernels share.
//!
//! `src0` is the weights, whose rows have `k` values. Each column of `src1` is one token's activations.

mod cost;
mod hadamard;
mod halving;
mod merged;
mod merged_xmx;
mod moe;
mod mul_mat_f;
mod mul_mat_q;
mod mul_mat_vec_q;
mod mul_mat_xmx;
mod out_prod;
mod patches;
mod solve_tri;
mod split_k;
mod src1_to_f16;
mod tiles;

pub use hadamard::Hadamard;
pub use merged::MergedMulMat;
pub use moe::{MoeDown, SharedGlu};
pub use out_prod::out_prod;
pub use patches::bind_patches_in_scratch;
pub use solve_tri::solve_tri;

use super::conv::PaddedImage;
use super::moe::ExpertSort;
use super::*;
use crate::driver::{DeviceProfile, MatrixUnits};
use crate::kernels::{Chains, Kernel};
use crate::memory::{RowGains, WeightPart, Weights};
use kernel::mul_mat::MAX_VEC_COLUMNS;
use split_k::SplitK;
use std::ops::RangeInclusive;
use tiles::Problem;

/// ggml's `ggml_prec`: how far `src1` may be rounded. Higher numbers are coarser.
const PRECISION_DEFAULT: u32 = 0;
const PRECISION_BF16: u32 = 15;
const PRECISION_F16: u32 = 20;
const PRECISION_Q8: u32 = 30;

/// With fewer columns, `dp4a` keeps up with memory.
const NARROW_COLUMNS: RangeInclusive<u64> = 3..=kernel::mul_mat_vec_q::MAX_XMX_COLUMNS;

/// For MUL_MAT_ID, the dimensions of `src1` and `dst` are reordered so that each (slot, token) pair is a matrix of one
/// column, whose weights `ids` names. In prefill the pairs are sorted by expert, and become the columns of one matrix.
#[derive(Clone)]
pub struct MulMat {
    pub(super) src0: Tensor,
    /// In decode, second weights of the same shape, whose product is the epilogue's second input. `src0` is then the
    /// gate of a feed-forward layer.
    pub(super) up: Option<Tensor>,
    /// On the matrix units, the image whose patches are the rows of `src0`. They are then not stored, and the last of
    /// their bytes hold the copy of the image instead.
    pub(super) image: Option<Rc<PaddedImage>>,
    pub(super) src1: Tensor,
    /// On the matrix units, computes `src1`, which is then not stored.
    pub(super) prologue: Option<Chain>,
    pub(super) ids: Option<Tensor>,
    pub(super) epilogue: Epilogue,
    pub(super) src1_precision: u32,
}

/// The order of MUL_MAT_ID's dimensions in a [`MulMat`].
pub const PAIRS_AS_MATRICES: [usize; 4] = [0, 3, 1, 2];

/// Where a launch's results go.
#[derive(Clone, Copy)]
struct Output {
    chains: Chains,
    dst: DeviceSpan,
}

impl Output {
    fn of(epilogue: &Epilogue, binder: &mut Binder) -> Result<Self> {
        binder.epilogue(epilogue).map(|(chains, dst)| Self { chains, dst })
    }

    /// For a launch that takes the rows from this one on.
    fn starting_at(self, first_row: u64) -> Self {
        Self { chains: self.chains.starting_at(first_row), dst: self.dst.after(4 * first_row) }
    }
}

pub fn select(node: &Node) -> Selection<Operation> {
    let matmul = MulMat::select(node)?;
    Ok(Hadamard::of(node, &matmul).map_or(Operation::MulMat(matmul), Operation::Hadamard))
}

impl MulMat {
    fn select(node: &Node) -> Selection<Self> {
        // Word 0 asks for F32 sums, which ours always are, and word 1 is a hint.
        let has_ids = node.op == "MUL_MAT_ID";
        let ([src0, mut src1], mut dst) = (operands(node, if has_ids { 3 } else { 2 }, 4)?, node.result);
        require(node.parameters[2] == 0, "a parameter is unknown")?;
        require(Kernel::MulMatF.takes(src0.kind) && src1.kind.is_float(), "the types have no kernel")?;
        require(dst.kind == Type::F32 && dst.is_contiguous(), "the result is not contiguous F32")?;

        let ids = node.source(2);
        if has_ids {
            let ids = ids.ok_or(Declined("a source is missing"))?;
            require(ids.kind == Type::I32 && ids.shape[..2] == dst.shape[1..3], "the ids do not fit")?;
            require(ids.strides[..2].iter().all(|stride| *stride <= MAX_ITEMS), "the ids lie too far apart")?;
            require(src0.shape[3] == 1 && src1.shape[3] == 1 && dst.shape[3] == 1, "the shapes do not fit")?;
            src1 = src1.permuted(PAIRS_AS_MATRICES);
            dst = dst.permuted(PAIRS_AS_MATRICES);
        }
        let ([k, rows, ne02, ne03], [ne10, columns, ne12, ne13]) = (src0.shape, src1.shape);
        let [ne0, ne1, ne2, ne3] = dst.shape;
        let batches_fit = if has_ids {
            ne2.is_multiple_of(ne12)
        } else {
            ne2 == ne12 && ne2.is_multiple_of(ne02) && ne3.is_multiple_of(ne03)
        };
        require(batches_fit && [ne10, ne0, ne1, ne3] == [k, rows, columns, ne13], "the shapes do not fit")?;
        require(ne2 * ne3 <= MAX_ITEMS && rows <= MAX_ITEMS / 32, "the result is too large")?;
        let (epilogue, src1_precision) = (Epilogue::plain(dst), node.parameters[3]);
        Ok(Self { src0, up: None, image: None, src1, prologue: None, ids, epilogue, src1_precision })
    }

    pub fn bind(&self, binder: &mut Binder) -> Result<()> {
        if let Some(image) = &self.image {
            return self.bind_with_image(image, binder);
        }
        // This reorders the weights. It comes first, since halves of them could not be reordered.
        let weights = binder.memory.weights_for_matmul(&self.src0)?;
        if let Some(halves) = self.halves() {
            return halves.iter().try_for_each(|half| half.bind(binder));
        }
        fits(
            self.up.is_none() || self.takes_vec_kernel_on(&binder.device),
            "only decode has a kernel for gate and up",
        )?;
        if let Some(units) = self.matrix_units_on(&binder.device) {
            return self.bind_xmx(units, weights, Output::of(&self.epilogue, binder)?, None, binder);
        }
        fits(self.prologue.is_none(), "only the matrix units have a prologue")?;
        match (self.can_quantize_src1(), self.takes_vec_kernel_on(&binder.device), self.up) {
            (true, true, None) => self.bind_vec_q(weights, binder),
            (true, true, Some(up)) => self.bind_vec_q_glu(up, binder),
            (true, false, _) => self.bind_q(weights, binder),
            (false, true, _) => self.bind_vec_f(weights, binder),
            (false, false, _) if self.is_small() => self.bind_vec_f(weights, binder),
            (false, false, _) => self.bind_f(weights, binder),
        }
    }

    /// The units, if they take it in half floats.
    pub(super) fn matrix_units_on(&self, device: &DeviceProfile) -> Option<MatrixUnits> {
        device.matrix_units.filter(|_| self.suits_matrix_units() && !self.is_narrow_on(device))
    }

    /// Whether the `mul_mat_vec_xmx` kernels take it.
    fn is_narrow_on(&self, device: &DeviceProfile) -> bool {
        device.matrix_units.is_some()
            && NARROW_COLUMNS.contains(&self.columns())
            && self.ids.is_none()
            && self.matrices() == 1
            && self.can_quantize_src1()
    }

    /// See [`Form::Q8_1`](super::conversions::Form::Q8_1).
    fn q8_1_column_blocks(&self, device: &DeviceProfile) -> u64 {
        if self.is_narrow_on(device) { self.k() / kernel::q8_1::Q8_1_VALUES } else { 0 }
    }

    fn quantized_src1(&self, binder: &mut Binder) -> Result<kernel::Strided> {
        binder.quantized(&self.src1, self.q8_1_column_blocks(&binder.device))
    }

    /// Whether it is bound by reading its weights, and so fuses as in decode.
    pub(super) fn takes_vec_kernel_on(&self, device: &DeviceProfile) -> bool {
        self.has_few_columns() || self.is_narrow_on(device)
    }

    /// Whether both operands are in memory, and `src1` is converted in one piece.
    fn has_plain_operands(&self) -> bool {
        self.prologue.is_none() && self.image.is_none() && self.halves().is_none()
    }

    /// Whether one launch could take the same `src1`, in the same form, to both.
    pub(super) fn shares_src1_with(&self, other: &Self) -> bool {
        self.src1 == other.src1 && self.ids == other.ids && self.can_quantize_src1() == other.can_quantize_src1()
    }

    fn allows_precision(&self, precision: u32) -> bool {
        self.src1_precision == PRECISION_DEFAULT || self.src1_precision >= precision
    }

    /// Whether `src1` may become Q8_1, for integer dot products. An earlier launch then converts all of it, so the
    /// matmul's own kernel never reads `src1`.
    pub(super) fn can_quantize_src1(&self) -> bool {
        self.src0.kind.is_quantized()
            && self.allows_precision(PRECISION_Q8)
            && self.src1.elements() <= MAX_ITEMS
            && self.halves().is_none()
    }

    pub(super) fn suits_mul_mat_vec_q(&self) -> bool {
        self.can_quantize_src1() && self.has_few_columns()
    }

    /// The matrix units round `src1` to the type of float weights, as ggml's CPU backend does, or else to F16.
    fn suits_matrix_units(&self) -> bool {
        let is_precise = match self.src0.kind {
            // BF16 has three bits fewer than F16.
            Type::BF16 if self.src1.kind == Type::F16 || self.src1_precision == PRECISION_F16 => false,
            Type::BF16 => self.allows_precision(PRECISION_BF16),
            kind => (kind == Type::F16 || kind.is_quantized()) && self.allows_precision(PRECISION_F16),
        };
        is_precise && !self.has_few_columns() && self.src0.rows() <= RowGains::MAX_ROWS
    }

    /// As in decode.
    fn has_few_columns(&self) -> bool {
        self.columns() <= MAX_VEC_COLUMNS
    }

    fn k(&self) -> u64 {
        self.src0.shape[0]
    }

    pub(super) fn rows(&self) -> u64 {
        self.src0.shape[1]
    }

    fn columns(&self) -> u64 {
        if self.sorts_by_expert() { self.batch() } else { self.src1.shape[1] }
    }

    pub(super) fn matrices(&self) -> u64 {
        if self.sorts_by_expert() { 1 } else { self.batch() }
    }

    /// The matrices of `dst`. For MUL_MAT_ID they are the (slot, token) pairs.
    fn batch(&self) -> u64 {
        self.epilogue.dst.shape[2] * self.epilogue.dst.shape[3]
    }

    fn experts(&self) -> u64 {
        self.src0.shape[2]
    }

    /// Whether enough pairs share an expert that reading its weights once pays for the sorting.
    fn sorts_by_expert(&self) -> bool {
        let tokens = self.epilogue.dst.shape[3];
        let are_many = tokens > MAX_VEC_COLUMNS && self.batch() >= 2 * self.experts();
        self.ids.is_some() && are_many && self.experts() <= kernel::expert_sort::MAX_EXPERTS
    }

    /// Sorts the pairs into tiles of this many columns, if this matmul sorts at all.
    fn sort_by_expert(&self, tile_columns: u64, binder: &mut Binder) -> Result<Option<ExpertSort>> {
        match self.ids {
            Some(ids) if self.sorts_by_expert() => {
                ExpertSort::bind(ids, self.experts(), self.batch(), tile_columns, binder).map(Some)
            }
            _ => Ok(None),
        }
    }

    /// What the choice of tiles sees of a launch for these rows.
    fn problem(&self, part: WeightPart, sorted: Option<ExpertSort>, device: DeviceProfile) -> Problem {
        Problem {
            format: self.src0.kind,
            is_reordered: part.is_reordered,
            is_narrow: false,
            k: self.k(),
            rows: part.rows,
            member_rows: [part.rows, 0, 0, 0],
            columns: self.columns(),
            matrices: self.matrices(),
            sorted,
            device,
        }
    }

    /// For a launch that takes `rows` of the rows.
    fn shape_argument(&self, rows: u64) -> kernel::MulMatShape {
        kernel::MulMatShape { k: self.k(), n_rows: rows, n_columns: self.columns(), dst_stride: self.rows() }
    }

    fn batch_argument(&self, binder: &mut Binder) -> Result<kernel::MulMatBatch> {
        let ([_, _, ne02, ne03], [_, _, ne2, ne3]) = (self.src0.shape, self.epilogue.dst.shape);
        let id_strides = self.ids.map_or([0; 4], |ids| ids.strides.map(|stride| stride / 4));
        Ok(kernel::MulMatBatch {
            ne2,
            ne12: self.src1.shape[2],
            r2: ne2 / ne02,
            r3: ne3 / ne03,
            ids: binder.optional_span(&self.ids)?,
            ids_slot_stride: id_strides[0],
            ids_token_stride: id_strides[1],
            n_experts: self.experts(),
        })
    }
}
