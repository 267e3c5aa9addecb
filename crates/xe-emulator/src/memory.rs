//! The GPU's address space, as far as a kernel may touch it.

use crate::error::Fault;
use bytemuck::Pod;
use std::collections::BTreeMap;
use std::{ptr, slice};

/// Addresses are sign-extended from 48 bits.
pub const ADDRESS_MASK: u64 = (1 << 48) - 1;
/// What new memory and registers hold. It is a NaN in every float type, and too large for an index or a pointer.
pub const POISON: u16 = 0x7fff;

/// GPU addresses, and the CPU's memory behind them. xeshim has the same structure.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Span {
    pub address: u64,
    pub bytes: u64,
    pub memory: *mut u8,
}

impl Span {
    pub const EMPTY: Self = Self { address: 0, bytes: 0, memory: ptr::null_mut() };

    fn end(&self) -> u64 {
        self.address + self.bytes
    }

    #[inline]
    fn pointer(&self, address: u64, bytes: usize) -> Option<*mut u8> {
        let offset = address.wrapping_sub(self.address);
        (offset < self.bytes && bytes as u64 <= self.bytes - offset).then(|| self.memory.wrapping_add(offset as usize))
    }
}

pub struct Memory {
    /// In the order of their addresses.
    spans: Vec<Span>,
}

// SAFETY: work-groups share memory as they do on a GPU. If two race for a byte, the kernel's result is undefined there
// too, and the emulator only copies the bytes.
unsafe impl Sync for Memory {}

impl Memory {
    /// `allocations` gives the size that the program asked for at each address. Of a binding that holds any, only they
    /// may be touched. The other bindings are the driver's own, or pages of virtual memory.
    ///
    /// # Safety
    /// Whatever is accessed of the bindings' memory must be readable and writable.
    pub unsafe fn new(bindings: &[Span], allocations: &BTreeMap<u64, u64>) -> Self {
        let mut spans = Vec::new();
        for binding in bindings {
            let count = spans.len();
            spans.extend(allocations.range(binding.address..binding.end()).map(|(&address, &bytes)| Span {
                address,
                bytes: bytes.min(binding.end() - address),
                memory: binding.memory.wrapping_add((address - binding.address) as usize),
            }));
            if spans.len() == count {
                spans.push(*binding);
            }
        }
        spans.sort_by_key(|span| span.address);
        Self { spans }
    }

    fn span_at(&self, address: u64) -> Option<Span> {
        let index = self.spans.partition_point(|span| span.address <= address).checked_sub(1)?;
        Some(self.spans[index]).filter(|span| address < span.end())
    }

    pub fn contains(&self, address: u64) -> bool {
        self.span_at(address & ADDRESS_MASK).is_some()
    }

    /// Where the bytes are, if they lie in one span. `recent` saves the search when it is the same as last time.
    #[inline]
    pub fn pointer(&self, address: u64, bytes: usize, recent: &mut Span) -> Option<*mut u8> {
        let address = address & ADDRESS_MASK;
        recent.pointer(address, bytes).or_else(|| {
            *recent = self.span_at(address)?;
            recent.pointer(address, bytes)
        })
    }

    /// Visits each part of a range that may go on from one span into the next: its memory, offset and length.
    fn visit(&self, address: u64, bytes: usize, mut visitor: impl FnMut(*mut u8, usize, usize)) -> Result<(), Fault> {
        let mut done = 0;
        while done < bytes {
            let at = (address & ADDRESS_MASK) + done as u64;
            let span = self.span_at(at).ok_or(Fault::OutsideAllocations { address, bytes })?;
            let length = (bytes - done).min((span.end() - at) as usize);
            visitor(span.memory.wrapping_add((at - span.address) as usize), done, length);
            done += length;
        }
        Ok(())
    }

    pub fn read_into(&self, address: u64, bytes: &mut [u8]) -> Result<(), Fault> {
        self.visit(address, bytes.len(), |memory, offset, length| {
            // SAFETY: the part lies inside a span, and inside `bytes`.
            unsafe { ptr::copy(memory, bytes[offset..].as_mut_ptr(), length) }
        })
    }

    pub fn write(&self, address: u64, bytes: &[u8]) -> Result<(), Fault> {
        self.visit(address, bytes.len(), |memory, offset, length| {
            // SAFETY: the part lies inside a span, and inside `bytes`.
            unsafe { ptr::copy(bytes[offset..].as_ptr(), memory, length) }
        })
    }

    pub fn read<T: Pod>(&self, address: u64) -> Result<T, Fault> {
        let mut value = T::zeroed();
        self.read_into(address, bytemuck::bytes_of_mut(&mut value))?;
        Ok(value)
    }

    /// The bytes from an address to the end of its span.
    pub fn rest_of_span(&self, address: u64) -> Result<&[u8], Fault> {
        let address = address & ADDRESS_MASK;
        let span = self.span_at(address).ok_or(Fault::OutsideAllocations { address, bytes: 1 })?;
        let start = span.memory.wrapping_add((address - span.address) as usize);
        // SAFETY: they lie inside the span.
        Ok(unsafe { slice::from_raw_parts(start, (span.end() - address) as usize) })
    }
}

pub fn poison(bytes: &mut [u8]) {
    bytes.chunks_exact_mut(2).for_each(|pair| pair.copy_from_slice(&POISON.to_le_bytes()));
}
