//! Sums a tensor across devices, through the host.

use super::OpenDevice;
use crate::error::Result;
use crate::ggml::{Tensor, Type};
use crate::memory::Rows;

/// Gives every tensor the sum, in order, of those marked as computed. Returns false, having changed nothing, for
/// tensors that are not alike, packed and F32.
pub fn all_reduce(parts: &[(&OpenDevice, Tensor, bool)]) -> Result<bool> {
    let Some((_, first, _)) = parts.first() else { return Ok(false) };
    if !parts.iter().all(|(_, tensor, _)| tensor.kind == Type::F32 && tensor.is_packed() && tensor.shape == first.shape)
    {
        return Ok(false);
    }
    let rows = |tensor: &Tensor| Rows::single(tensor.location, 4 * tensor.elements());
    let mut sum = vec![0f32; first.elements() as usize];
    let mut part = sum.clone();
    for (device, tensor, _) in parts.iter().filter(|(.., is_computed)| *is_computed) {
        device.read(rows(tensor), bytemuck::cast_slice_mut(&mut part))?;
        sum.iter_mut().zip(&part).for_each(|(sum, part)| *sum += part);
    }
    parts.iter().try_for_each(|(device, tensor, _)| device.write(rows(tensor), bytemuck::cast_slice(&sum)))?;
    Ok(true)
}
