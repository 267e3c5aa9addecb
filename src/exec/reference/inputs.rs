//! The values of tensors in the device's memory. Only the pages that are asked for are read.

use super::Coordinates;
use crate::error::{Error, Result};
use crate::ggml::{self, Location, Tensor, Type};
use crate::kernels::kernel::block::STRIP_ROWS;
use half::{bf16, f16};
use rustc_hash::FxHashMap;
use std::{ops::Range, rc::Rc};

const PAGE_BYTES: u64 = 32 << 10;
/// Beyond this, all pages are dropped.
const MAX_KEPT_BYTES: u64 = 64 << 20;
/// Of waiting for the device once.
const READ_COST: u64 = 16 << 10;
/// About a second or two. A reference that needs more is given up.
const MAX_COST: u64 = 1 << 30;

/// Gives bytes in ggml's layout.
type Read<'a> = dyn FnMut(Range<Location>) -> Result<Vec<u8>> + 'a;

pub struct Inputs<'a> {
    read: &'a mut Read<'a>,
    pages: FxHashMap<Range<Location>, Rc<Vec<u8>>>,
    kept_bytes: u64,
    /// The work so far, in multiply-adds or what takes as long. Unlike time, it is the same in every run.
    pub cost: u64,
}

pub fn location_of(tensor: &Tensor, at: Coordinates) -> Location {
    tensor.location + (0..4).map(|d| at[d] * tensor.strides[d]).sum::<u64>()
}

fn decode_f8(byte: u8) -> f32 {
    // E4M3 is a half float with one exponent bit fewer, no infinities and one NaN.
    let (sign, magnitude) = (u16::from(byte & 0x80), u16::from(byte & 0x7f));
    if magnitude == 0x7f { f32::NAN } else { 256.0 * f16::from_bits(sign << 8 | magnitude << 7).to_f32() }
}

/// Of one element of a type that is not quantized.
fn decode(kind: Type, bytes: &[u8]) -> Result<f64> {
    Ok(match (kind, bytes) {
        (Type::F32, &[a, b, c, d]) => f32::from_le_bytes([a, b, c, d]).into(),
        (Type::I32, &[a, b, c, d]) => i32::from_le_bytes([a, b, c, d]).into(),
        (Type::F16, &[a, b]) => f16::from_le_bytes([a, b]).into(),
        (Type::BF16, &[a, b]) => bf16::from_le_bytes([a, b]).into(),
        (Type::F8, &[byte]) => decode_f8(byte).into(),
        _ => return Err(Error::Invalid(format!("there is no reference for elements of {}", kind.name()))),
    })
}

impl<'a> Inputs<'a> {
    pub fn new(read: &'a mut Read<'a>) -> Self {
        Self { read, pages: FxHashMap::default(), kept_bytes: 0, cost: 0 }
    }

    pub fn spend(&mut self, cost: u64) -> Result<()> {
        self.cost = self.cost.saturating_add(cost);
        if self.cost > MAX_COST { Err(Error::Invalid("its reference would take too long".into())) } else { Ok(()) }
    }

    fn page(&mut self, range: Range<Location>) -> Result<Rc<Vec<u8>>> {
        if let Some(page) = self.pages.get(&range) {
            return Ok(page.clone());
        }
        let size = range.end - range.start;
        self.spend(READ_COST + size / 4)?;
        if self.kept_bytes > MAX_KEPT_BYTES {
            self.pages.clear();
            self.kept_bytes = 0;
        }
        self.kept_bytes += size;
        let page = Rc::new((self.read)(range.clone())?);
        self.pages.insert(range, page.clone());
        Ok(page)
    }

    /// They must lie in the tensor's range.
    fn bytes(&mut self, tensor: &Tensor, start: Location, size: u64) -> Result<Vec<u8>> {
        // Reordered weights are restored in whole strips.
        let unit = if tensor.kind.is_quantized() { STRIP_ROWS * tensor.row_bytes() } else { 1 };
        let (page_bytes, end) = (PAGE_BYTES.next_multiple_of(unit), tensor.range().end);
        let mut bytes = Vec::new();
        while (bytes.len() as u64) < size {
            let next = start + bytes.len() as u64;
            let offset = (next - tensor.location) % page_bytes;
            let page = self.page(next - offset..end.min(next - offset + page_bytes))?;
            let rest = &page[offset as usize..];
            bytes.extend_from_slice(&rest[..rest.len().min(size as usize - bytes.len())]);
        }
        Ok(bytes)
    }

    pub fn element(&mut self, tensor: &Tensor, at: Coordinates) -> Result<f64> {
        decode(tensor.kind, &self.bytes(tensor, location_of(tensor, at), tensor.kind.block_bytes())?)
    }

    /// The row that starts at these coordinates. Its elements must be adjacent.
    pub fn row(&mut self, tensor: &Tensor, first: Coordinates) -> Result<Vec<f32>> {
        self.spend(tensor.shape[0])?;
        let bytes = self.bytes(tensor, location_of(tensor, first), tensor.row_bytes())?;
        if tensor.kind.is_quantized() {
            return ggml::dequantize(tensor.kind, &bytes);
        }
        let elements = bytes.chunks(tensor.kind.block_bytes() as usize);
        elements.map(|element| Ok(decode(tensor.kind, element)? as f32)).collect()
    }
}
