//! The layers of recurrent and hybrid models.

mod layers;
mod recurrence;
mod ssm_conv;

pub use layers::{delta_net, linear_attention, state_space};
pub use ssm_conv::SsmConv;

use super::*;
use crate::kernels::{Call, Constant, Kernel};
