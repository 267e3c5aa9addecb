//! Ops that move values without computing on them, and their gradients.

mod cpy;
mod get_rows;
mod pieces;
mod rearrange;
mod set_rows;
mod sums;

pub use get_rows::GetRows;
pub use set_rows::SetRows;

use super::grid::{group_for_each, push_over};
use super::*;

pub fn select(node: &Node) -> Option<Selection<Operation>> {
    let select: fn(&Node) -> Selection<Operation> = match node.op {
        // A source of these may be empty.
        "SET_ROWS" => return Some(SetRows::select(node)),
        "CONCAT" => return Some(rearrange::concat(node)),
        "SET" | "ACC" => return Some(rearrange::set(node)),
        "PAD" => return Some(rearrange::pad(node)),

        "GET_ROWS" => |node| GetRows::select(node).map(Operation::GetRows),
        "CPY" | "DUP" | "CONT" => cpy::select,
        "REPEAT" => rearrange::repeat,
        "ROLL" => rearrange::roll,
        "PAD_REFLECT_1D" => rearrange::reflect,
        "WIN_PART" => rearrange::into_windows,
        "WIN_UNPART" => rearrange::out_of_windows,
        "GET_REL_POS" => rearrange::by_distance,
        "REPEAT_BACK" => sums::repeat_back,
        "GET_ROWS_BACK" => sums::get_rows_back,
        "ADD_REL_POS" => sums::add_positions,
        _ => return None,
    };
    Some(require(!node.tensors().any(Tensor::is_empty), "a source is empty").and_then(|()| select(node)))
}
