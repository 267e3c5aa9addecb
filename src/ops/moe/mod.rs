//! The steps before and after the matmuls of a mixture of experts (MoE).

mod add_id;
mod expert_sort;
mod moe_reduce;
mod topk_moe;

pub use add_id::AddId;
pub use expert_sort::ExpertSort;
pub use moe_reduce::MoeReduce;
pub use topk_moe::TopkMoe;

use super::*;
