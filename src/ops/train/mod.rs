//! Ops that only training needs: the loss, gradients, and the optimizers' steps.

mod cross_entropy_loss;
mod get_rows_back;
mod opt_step;
mod repeat_back;
mod row_gradients;

pub use cross_entropy_loss::{cross_entropy_loss, cross_entropy_loss_back};
pub use get_rows_back::get_rows_back;
pub use opt_step::{opt_step_adamw, opt_step_sgd};
pub use repeat_back::repeat_back;
pub use row_gradients::{rms_norm_back, soft_max_back};

use super::*;

/// A group for each row, whose items loop over it in vectors of four.
fn a_group_a_row(tensor: &Tensor) -> Grid {
    Grid::linear(tensor.rows(), row_group_size(tensor.shape[0] / 4))
}
