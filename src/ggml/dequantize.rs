//! ggml's own dequantization. It shares no code with the kernels, so they can be checked against it.

use super::Type;
use super::library::symbol;
use super::raw::TypeTraits;
use crate::error::{Error, Result};

/// The values of whole blocks in ggml's layout.
pub fn dequantize(kind: Type, blocks: &[u8]) -> Result<Vec<f32>> {
    let unknown = || Error::Invalid(format!("this ggml cannot dequantize {}", kind.name()));
    // SAFETY: this is the function's type.
    let traits_of = unsafe { symbol::<unsafe extern "C" fn(u32) -> *const TypeTraits>("ggml_get_type_traits")? };
    // SAFETY: it returns an entry of a static table. That has one for this type, since ggml has made a tensor of it.
    let traits = unsafe { traits_of(kind.0).as_ref() }.ok_or_else(unknown)?;
    let is_same_type =
        traits.block_values.cast_unsigned() == kind.block_values() && traits.block_bytes as u64 == kind.block_bytes();
    let to_float = traits.to_float.filter(|_| is_same_type).ok_or_else(unknown)?;

    // ggml reads the blocks as structs, which must be aligned.
    let aligned: Vec<u64> = bytemuck::pod_collect_to_vec(blocks);
    let mut values = vec![0.0; blocks.len() / traits.block_bytes * kind.block_values() as usize];
    // SAFETY: both arrays have room for this many values, which are whole blocks.
    unsafe { to_float(aligned.as_ptr().cast(), values.as_mut_ptr(), values.len() as i64) };
    Ok(values)
}
