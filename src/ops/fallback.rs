//! Plainer ways to compute a matmul or attention, for when a variant that it would launch computes wrongly.

use super::*;
use crate::kernels::kernel::{FlashAttnVecConsts, HadamardConsts, MulMatFConsts, MulMatVecFConsts};
use crate::kernels::{Constants, Variant};

/// ggml's `GGML_PREC_F32`.
const PRECISION_F32: u32 = 10;

/// What a node does without. Each gives up what the earlier ones do, except that only one changes the tile.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fallback {
    #[default]
    None,
    Unfused,
    OtherTile,
    NoMatrixUnits,
    /// A matmul takes `src1` as it is and does not split K, and attention neither stages nor splits its keys.
    NoHelpers,
    ScalarLoads,
    PlainLayout,
}

impl Fallback {
    pub fn next(self) -> Option<Self> {
        Some(match self {
            Self::None => Self::Unfused,
            Self::Unfused => Self::OtherTile,
            Self::OtherTile => Self::NoMatrixUnits,
            Self::NoMatrixUnits => Self::NoHelpers,
            Self::NoHelpers => Self::ScalarLoads,
            Self::ScalarLoads => Self::PlainLayout,
            Self::PlainLayout => return None,
        })
    }

    /// The operation in this form. No rule of fusion looks into it.
    pub(super) fn apply(self, mut operation: Operation) -> Operation {
        if self == Self::None {
            return operation;
        }
        if let Operation::MulMat(matmul) = &mut operation
            && self >= Self::NoHelpers
        {
            matmul.src1_precision = PRECISION_F32;
        }
        Operation::Unfused(Rc::new(move |binder| self.bind(&operation, binder)))
    }

    fn bind(self, operation: &Operation, binder: &mut Binder) -> Result<()> {
        if let (Operation::MulMat(matmul), Self::PlainLayout) = (operation, self) {
            binder.span(&matmul.src0)?;
        }
        let (device, first_call) = (binder.device, binder.calls().len());
        if self >= Self::NoMatrixUnits {
            binder.device.matrix_units = None;
        }
        if self >= Self::NoHelpers {
            binder.device.mul_mat_f_groups_per_core = 0;
            binder.device.attention_groups_per_core = 0;
            binder.device.attention_without_matrix_units = None;
        }
        let bound = operation.bind(binder);
        binder.device = device;

        for call in &mut binder.calls_mut()[first_call..] {
            if self == Self::OtherTile {
                take_another_tile(call);
            }
            if self >= Self::ScalarLoads {
                load_scalars(&mut call.variant);
            }
            // A tuned tile would undo the choice.
            call.choice = None;
        }
        bound
    }
}

fn take_another_tile(call: &mut Call) {
    if let Some(second) = call.choice.as_ref().map(|choice| choice.tiles[1].to_string()) {
        call.choose_tile(&second);
    } else if let Some(consts) = FlashAttnVecConsts::of(&call.variant) {
        FlashAttnVecConsts { loads_in_flight: 1, mask_rows_differ: true, ..consts }.set_in(&mut call.variant);
    }
}

fn load_scalars(variant: &mut Variant) {
    if let Some(consts) = MulMatFConsts::of(variant) {
        MulMatFConsts { src0_vectorized: false, src1_vectorized: false, ..consts }.set_in(variant);
    } else if let Some(consts) = MulMatVecFConsts::of(variant) {
        MulMatVecFConsts { src0_vectorized: false, src1_vectorized: false, ..consts }.set_in(variant);
    } else if let Some(consts) = FlashAttnVecConsts::of(variant) {
        FlashAttnVecConsts { k_vectorized: false, v_vectorized: false, loads_in_flight: 1, ..consts }.set_in(variant);
    } else if let Some(consts) = HadamardConsts::of(variant) {
        HadamardConsts { src_vectorized: false, ..consts }.set_in(variant);
    }
}
