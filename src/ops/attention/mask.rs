//! What SOFT_MAX and FLASH_ATTN_EXT both add to their scores: the mask, its ALiBi slopes, and the sinks.

use crate::ops::*;

pub fn alibi(n_heads: u64, max_bias: f32) -> kernel::Alibi {
    let power_of_two = (1u64 << n_heads.ilog2()) as f32;
    kernel::Alibi { heads: power_of_two, step: max_bias.max(0.0) / power_of_two }
}

pub fn require_sinks(sinks: Option<Tensor>, n_heads: u64) -> Selection<()> {
    let fit = |sinks: Tensor| sinks.kind == Type::F32 && sinks.is_contiguous() && sinks.elements() >= n_heads;
    require(sinks.is_none_or(fit), "the sinks are not one F32 for each head")
}

/// A mask has a row for each token, maybe more, and repeats over heads and sequences.
pub fn require_mask(mask: Option<Tensor>, [n_keys, n_tokens, n_heads, n_sequences]: [u64; 4]) -> Selection<()> {
    let Some(mask) = mask else { return Ok(()) };
    require(mask.kind.is_float() && mask.has_contiguous_rows(), "the mask's rows are not contiguous floats")?;
    let covers = mask.shape[0] >= n_keys && mask.shape[1] >= n_tokens;
    require(
        covers && n_heads.is_multiple_of(mask.shape[2]) && n_sequences.is_multiple_of(mask.shape[3]),
        "the mask does not fit",
    )
}
