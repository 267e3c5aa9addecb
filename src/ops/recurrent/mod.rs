//! The layers of recurrent and hybrid models.

mod layers;
mod recurrence;
mod ssm_conv;

pub use layers::{gated_delta_net, linear_attention, ssm_scan};
pub use ssm_conv::SsmConv;

use super::*;
