//! Attention, and the ops around it.

mod flash_attn;
mod flash_attn_tiles;
mod flash_attn_vec;
mod lightning_indexer;
mod mask;
mod qkv_norm_rope;
mod rope;
mod soft_max;
mod top_k_mask;

pub use flash_attn::FlashAttn;
pub use lightning_indexer::lightning_indexer;
pub use qkv_norm_rope::{DstIndexing, Projection, QkvNormRope};
pub use rope::Rope;
pub use soft_max::SoftMax;
pub use top_k_mask::top_k_mask;
