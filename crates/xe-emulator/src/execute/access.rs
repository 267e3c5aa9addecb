//! Loads, stores, prefetches and atomics in which each lane has an address.

use super::group::Shared;
use super::registers::Registers;
use super::set_bits;
use super::slm::Use;
use super::thread::Thread;
use crate::commands::Surface;
use crate::error::Fault;
use crate::isa::message::{Access, Atomic, Direction, Space, Spill};
use crate::memory::ADDRESS_MASK;
use std::slice;
use std::sync::atomic::{AtomicU32, Ordering};

/// 64 elements of 8 bytes.
const MOST_BYTES: usize = 512;
/// The compiler tags addresses in SLM above these bits, and the hardware ignores the tag.
const SLM_OFFSET: u64 = (1 << 28) - 1;

impl Thread {
    #[target_feature(enable = "avx2,fma,f16c")]
    pub fn access(&mut self, shared: &mut Shared, access: &Access, mask: u32) -> Result<(), Fault> {
        let mask = if access.transposed { mask & 1 } else { mask };
        let length = access.elements * access.element_bytes;
        let mut addresses = [0; 32];
        let addresses = &mut addresses[..mask.count_ones() as usize];
        self.find_addresses(shared, access, mask, addresses)?;
        let each_lane = set_bits(mask).zip(addresses.iter().copied());

        match access.space {
            Space::Slm => {
                let how = match access.direction {
                    Direction::Load | Direction::Prefetch => Use::Read,
                    Direction::Store => Use::Write,
                    Direction::Atomic(_) => Use::Atomic,
                };
                for (lane, address) in each_lane {
                    let bytes = address as usize..address as usize + length;
                    match shared.slm.access(bytes, how, self.index, self.signalled_at.is_some()) {
                        Ok(bytes) => transfer(&mut self.registers, access, lane, bytes),
                        Err(fault) => {
                            let stored = &mut [0; MOST_BYTES][..length];
                            store(&self.registers, access, lane, stored);
                            if how != Use::Write || !shared.slm.repeat_store(address as usize, stored) {
                                return Err(fault);
                            }
                        }
                    }
                }
            }
            Space::Scratch => {
                for (lane, address) in each_lane {
                    let (size, what) = (self.scratch.len() as u64, "scratch");
                    let outside = Fault::Outside { what, offset: address, bytes: length, size };
                    let bytes = self.scratch.get_mut(address as usize..address as usize + length).ok_or(outside)?;
                    transfer(&mut self.registers, access, lane, bytes);
                }
            }
            _ => {
                for (lane, address) in each_lane {
                    match (shared.memory.pointer(address, length, &mut shared.recent), access.direction) {
                        (Some(pointer), Direction::Atomic(atomic)) => {
                            // SAFETY: the word is inside a span, which starts at a page, and its address is aligned.
                            let word = unsafe { AtomicU32::from_ptr(pointer.cast()) };
                            let change = |old| Some(atomic_result(&self.registers, access, atomic, lane, old));
                            let (Ok(old) | Err(old)) = word.fetch_update(Ordering::SeqCst, Ordering::SeqCst, change);
                            return_old_value(&mut self.registers, access, lane, old);
                        }
                        (Some(pointer), Direction::Store) => {
                            // SAFETY: the bytes are inside a span, and only a kernel with a race uses them meanwhile.
                            store(&self.registers, access, lane, unsafe { slice::from_raw_parts_mut(pointer, length) });
                        }
                        (Some(pointer), _) => {
                            // SAFETY: the bytes are inside a span, and only a kernel with a race writes them meanwhile.
                            load(&mut self.registers, access, lane, unsafe { slice::from_raw_parts(pointer, length) });
                        }
                        // They may still lie in two spans.
                        (None, direction) => {
                            let bytes = &mut [0; MOST_BYTES][..length];
                            shared.memory.read_into(address, bytes)?;
                            transfer(&mut self.registers, access, lane, bytes);
                            if direction == Direction::Store {
                                shared.memory.write(address, bytes)?;
                            }
                        }
                    }
                }
            }
        }

        if let Some(trace) = &mut self.trace {
            match access.space {
                Space::Slm => trace.record_slm(addresses, length),
                _ => trace.record_global(addresses.iter().map(|address| (address & ADDRESS_MASK, length))),
            }
        }
        Ok(())
    }

    /// Word `i` belongs to lane `i`, and the lanes repeat if there are more words.
    pub fn spill(&mut self, spill: &Spill, lanes: u32, mask: u32) -> Result<(), Fault> {
        let (offset, bytes, size) = (spill.scratch.start as u64, spill.scratch.len(), self.scratch.len() as u64);
        let outside = Fault::Outside { what: "scratch", offset, bytes, size };
        let scratch = self.scratch.get_mut(spill.scratch.clone()).ok_or(outside)?;
        let registers = &mut self.registers.0[spill.register..][..bytes];
        let (from, to) = if spill.direction == Direction::Store { (registers, scratch) } else { (scratch, registers) };
        for (word, (from, to)) in from.chunks(4).zip(to.chunks_mut(4)).enumerate() {
            if mask >> (word as u32 % lanes.count_ones()) & 1 == 1 {
                to.copy_from_slice(from);
            }
        }
        if let Some(trace) = &mut self.trace {
            trace.record_global([(offset, bytes)].into_iter());
        }
        Ok(())
    }

    /// One for each lane of the mask: an offset in SLM or scratch, and otherwise an address in memory.
    #[inline(always)]
    fn find_addresses(&self, shared: &Shared, access: &Access, mask: u32, addresses: &mut [u64]) -> Result<(), Fault> {
        let (at, length) = (access.payload.addresses, access.elements * access.element_bytes);
        let kept_bits = match (access.space, access.address_bytes) {
            (Space::Slm, _) => SLM_OFFSET,
            (_, 4) => u32::MAX.into(),
            _ => u64::MAX,
        };
        let mut all_bits = 0;
        for (address, lane) in addresses.iter_mut().zip(set_bits(mask)) {
            let given: u64 = self.registers.get(at + lane * access.address_bytes);
            *address = given.wrapping_add_signed(access.offset) & kept_bits;
            all_bits |= *address;
        }

        let heaps = &shared.dispatch.heaps;
        let surface = match access.space {
            _ if mask == 0 => None,
            Space::Flat | Space::Slm | Space::Scratch => None,
            Space::GeneralState => Some(Surface { base: heaps.general, size: 1 << 32 }),
            Space::Bound(index) => Some(heaps.bound_surface(shared.memory, shared.dispatch.binding_table, index)?),
            Space::Bindless(register) => Some(heaps.bindless_surface(shared.memory, self.registers.get(register))?),
        };
        if let Some(Surface { base, size }) = surface {
            for address in &mut *addresses {
                if *address + length as u64 > size {
                    return Err(Fault::Outside { what: "its surface", offset: *address, bytes: length, size });
                }
                *address += base;
                all_bits |= *address;
            }
        }

        // Only a single element for each lane may lie anywhere.
        let must_align = access.transposed || access.elements > 1 || matches!(access.direction, Direction::Atomic(_));
        let alignment = if must_align { access.element_bytes } else { 1 };
        let is_misaligned = |address: &u64| address & (alignment as u64 - 1) != 0;
        if is_misaligned(&all_bits) {
            let address = addresses.iter().copied().find(is_misaligned).unwrap_or_default();
            return Err(Fault::Misaligned { address, alignment });
        }
        Ok(())
    }
}

/// For memory that no other CPU thread has.
#[inline(always)]
fn transfer(registers: &mut Registers, access: &Access, lane: usize, bytes: &mut [u8]) {
    match access.direction {
        Direction::Load | Direction::Prefetch => load(registers, access, lane, bytes),
        Direction::Store => store(registers, access, lane, bytes),
        Direction::Atomic(atomic) => {
            let old = bytemuck::pod_read_unaligned(bytes);
            bytes.copy_from_slice(&atomic_result(registers, access, atomic, lane, old).to_le_bytes());
            return_old_value(registers, access, lane, old);
        }
    }
}

#[inline(always)]
fn load(registers: &mut Registers, access: &Access, lane: usize, bytes: &[u8]) {
    let Some(result) = access.payload.result else { return };
    let at = result + lane * access.register_element_bytes;
    match (access.transposed, bytes) {
        (true, _) => registers.0[at..at + bytes.len()].copy_from_slice(bytes),
        (_, &[byte]) => registers.set(at, u32::from(byte)),
        (_, &[low, high]) => registers.set(at, u32::from_le_bytes([low, high, 0, 0])),
        _ if access.element_bytes == 4 => spread::<4>(registers, at, access.register_pitch, bytes),
        _ => spread::<8>(registers, at, access.register_pitch, bytes),
    }
}

#[inline(always)]
fn spread<const BYTES: usize>(registers: &mut Registers, at: usize, pitch: usize, bytes: &[u8]) {
    for (index, element) in bytes.as_chunks::<BYTES>().0.iter().enumerate() {
        registers.set(at + index * pitch, *element);
    }
}

#[inline(always)]
fn store(registers: &Registers, access: &Access, lane: usize, bytes: &mut [u8]) {
    let at = access.payload.data + lane * access.register_element_bytes;
    match access.element_bytes {
        1 => collect::<1>(registers, at, access.register_pitch, bytes),
        2 => collect::<2>(registers, at, access.register_pitch, bytes),
        4 => collect::<4>(registers, at, access.register_pitch, bytes),
        _ => collect::<8>(registers, at, access.register_pitch, bytes),
    }
}

#[inline(always)]
fn collect<const BYTES: usize>(registers: &Registers, at: usize, pitch: usize, bytes: &mut [u8]) {
    for (index, element) in bytes.as_chunks_mut::<BYTES>().0.iter_mut().enumerate() {
        *element = registers.get(at + index * pitch);
    }
}

fn atomic_result(registers: &Registers, access: &Access, atomic: Atomic, lane: usize, old: u32) -> u32 {
    let [first, second]: [u32; 2] =
        [0, access.register_pitch].map(|at| registers.get(access.payload.data + at + 4 * lane));
    match atomic {
        Atomic::Increment => old.wrapping_add(1),
        Atomic::Decrement => old.wrapping_sub(1),
        Atomic::Load => old,
        Atomic::Store => first,
        Atomic::Add => old.wrapping_add(first),
        Atomic::Subtract => old.wrapping_sub(first),
        Atomic::SignedMin => (old as i32).min(first as i32) as u32,
        Atomic::SignedMax => (old as i32).max(first as i32) as u32,
        Atomic::UnsignedMin => old.min(first),
        Atomic::UnsignedMax => old.max(first),
        Atomic::CompareExchange if old == first => second,
        Atomic::CompareExchange => old,
        Atomic::FloatAdd => (f32::from_bits(old) + f32::from_bits(first)).to_bits(),
        Atomic::And => old & first,
        Atomic::Or => old | first,
        Atomic::Xor => old ^ first,
    }
}

fn return_old_value(registers: &mut Registers, access: &Access, lane: usize, old: u32) {
    if let Some(result) = access.payload.result {
        registers.set(result + 4 * lane, old);
    }
}
