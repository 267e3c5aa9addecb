//! Ops that move values without computing on them.

mod chunks;
mod cpy;
mod get_rows;
mod rearrange;
mod set_rows;

pub use cpy::{Cpy, cpy};
pub use get_rows::GetRows;
pub use rearrange::{Concat, Repeat, get_rel_pos, pad, pad_reflect_1d, roll, set_or_acc, win_part, win_unpart};
pub use set_rows::SetRows;

use super::*;
