//! Sums a tensor across devices, through host memory. Every device gets the same bits.

use super::OpenDevice;
use crate::error::Result;
use crate::ggml::{Tensor, Type};
use crate::memory::Rows;

/// One device's part of the sum.
pub struct Summand<'a> {
    pub device: &'a OpenDevice,
    pub tensor: Tensor,
    /// A tensor that its graph skipped counts as zeros, and still gets the sum.
    pub is_computed: bool,
}

/// Adds in the order given, and writes the sum to every tensor. Returns false, having changed nothing, unless all of
/// them are contiguous, F32 and of one shape.
pub fn all_reduce(summands: &[Summand]) -> Result<bool> {
    let Some(Summand { tensor: first, .. }) = summands.first() else { return Ok(false) };
    let is_supported =
        |tensor: &Tensor| tensor.kind == Type::F32 && tensor.is_contiguous() && tensor.shape == first.shape;
    if !summands.iter().all(|summand| is_supported(&summand.tensor)) {
        return Ok(false);
    }

    // All the devices start to send before the first is waited for.
    let mut downloads = Vec::new();
    for summand in summands.iter().filter(|summand| summand.is_computed) {
        downloads.push((summand.device, summand.device.start_read(summand.tensor.range())?));
    }
    let mut sums = vec![0f32; first.elements() as usize];
    for (device, download) in downloads {
        device.finish_read(download, |bytes| {
            for (sum, value) in sums.iter_mut().zip(bytes.as_chunks().0) {
                *sum += f32::from_ne_bytes(*value);
            }
        })?;
    }

    let bytes: &[u8] = bytemuck::cast_slice(&sums);
    for Summand { device, tensor, .. } in summands {
        device.write(Rows::single(tensor.location, bytes.len() as u64), bytes)?;
    }
    Ok(true)
}
