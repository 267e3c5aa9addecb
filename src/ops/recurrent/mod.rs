//! The layers of recurrent and hybrid models.

mod delta_net_chunks;
mod layers;
mod recurrence;
mod ssm_conv;
mod ssm_conv_state;
mod token_by_token;

pub use layers::{gated_delta_net, linear_attention, ssm_scan};
pub use recurrence::{QkNorm, Recurrence};
pub use ssm_conv::SsmConv;
pub use ssm_conv_state::{SsmConvState, Windows};

use super::*;

/// For a kernel that has them in the grid's second dimension, which NVIDIA limits to this.
const MAX_SEQUENCES: u64 = 65535;

/// `old` and `new` have a state at each position of these dimensions. Says whether any two of those states are either
/// the same bytes or apart, so that a kernel may update one in place whichever of them the ids choose.
fn are_slots_aligned(old: &Tensor, old_dimension: usize, new: &Tensor, new_dimension: usize) -> bool {
    let state = old.part(old_dimension, 0, 1).range();
    let state_bytes = state.end - state.start;
    let pitch = if old.shape[old_dimension] > 1 { old.strides[old_dimension] } else { state_bytes };
    let new_pitch = if new.shape[new_dimension] > 1 { new.strides[new_dimension] } else { 0 };
    pitch >= state_bytes && [old.location.abs_diff(new.location), new_pitch].iter().all(|d| d.is_multiple_of(pitch))
}
