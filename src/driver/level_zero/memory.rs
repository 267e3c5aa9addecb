//! Allocations and virtual memory of a context.

use super::{Handle, context::Context};
use crate::driver::{DeviceKind, MemoryKind};
use crate::error::{Error, Result};
use level_zero_sys::*;
use std::{ops::Range, ptr::null, ptr::null_mut};

const ALIGNMENT: usize = 128;
/// From this size on, Intel's driver uses large pages.
const SMALLEST_MAPPING: usize = 2 << 20;
/// The most that Intel's driver allows unasked on chips whose copies use 32-bit offsets.
const LARGEST_SAFE_ALLOCATION: usize = (4 << 30) - (8 << 10);

pub type Physical = Handle<_ze_physical_mem_handle_t>;

fn parts(range: &Range<u64>) -> (*mut std::ffi::c_void, usize) {
    (range.start as _, (range.end - range.start) as usize)
}

impl Context {
    pub fn allocate(&self, kind: MemoryKind, size: usize) -> Result<u64> {
        if self.device.mishandles_large_allocations && size > LARGEST_SAFE_ALLOCATION {
            return Err(Error::Invalid("4 GiB in one piece need Intel's driver 24.22 or later".into()));
        }
        // Intel's driver knows only the experimental form of this descriptor, and rejects the final one.
        let any_size = ze_relaxed_allocation_limits_exp_desc_t {
            stype: ZE_STRUCTURE_TYPE_RELAXED_ALLOCATION_LIMITS_EXP_DESC,
            flags: ZE_RELAXED_ALLOCATION_LIMITS_EXP_FLAG_MAX_SIZE,
            ..Default::default()
        };
        let (next, mut address) = ((&raw const any_size).cast(), null_mut());
        let on_device = ze_device_mem_alloc_desc_t {
            stype: ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC,
            pNext: next,
            ..Default::default()
        };
        let on_host = ze_host_mem_alloc_desc_t { stype: ZE_STRUCTURE_TYPE_HOST_MEM_ALLOC_DESC, pNext: next, flags: 0 };
        let (context, device) = (self.handle.0, self.device.handle.0);
        // SAFETY: the handles are live, and the descriptors outlive the call.
        unsafe {
            match kind {
                MemoryKind::Device => {
                    ze!(zeMemAllocDevice(context, &on_device, size, ALIGNMENT, device, &mut address))?;
                    // From 26.09 on, Battlemage takes the memory only at its first use. Until then it would count as
                    // free, and running out would fail a submission instead of this call, and with it the device.
                    if self.device.info.kind == DeviceKind::Discrete {
                        ze!(zeContextMakeMemoryResident(context, device, address, size))
                            .inspect_err(|_| self.free(address as u64))?;
                    }
                }
                MemoryKind::Pinned => ze!(zeMemAllocHost(context, &on_host, size, ALIGNMENT, &mut address))?,
                MemoryKind::Imported(start) => {
                    let pages = ze_external_memmap_sysmem_ext_desc_t {
                        stype: ZE_STRUCTURE_TYPE_EXTERNAL_MEMMAP_SYSMEM_EXT_DESC,
                        pNext: null(),
                        pSystemMemory: start as _,
                        size: size as u64,
                    };
                    // The driver looks for the relaxed limit only at the head of the chain.
                    let any_size =
                        ze_relaxed_allocation_limits_exp_desc_t { pNext: (&raw const pages).cast(), ..any_size };
                    let (next, flags) = ((&raw const any_size).cast(), ZE_HOST_MEM_ALLOC_FLAG_MEM_READ_ONLY);
                    let in_place = ze_host_mem_alloc_desc_t { pNext: next, flags, ..on_host };
                    ze!(zeMemAllocHost(context, &in_place, size, 0, &mut address))?;
                    // Pages that the kernel will not pin are found out here, rather than by the first graph.
                    ze!(zeContextMakeMemoryResident(context, device, address, size))
                        .inspect_err(|_| self.free(address as u64))?;
                }
            }
        }
        Ok(address as u64)
    }

    /// # Safety
    /// `address` must come from `allocate`, and nothing may use it any more.
    pub unsafe fn free(&self, address: u64) {
        // SAFETY: the caller's promise.
        unsafe { ze!(zeMemFree(self.handle.0, address as _)) }.ok();
    }

    /// Gives the first address and the size of a page.
    pub fn reserve(&self, size: usize) -> Result<(u64, u64)> {
        let (mut address, mut page) = (null_mut(), 0);
        // SAFETY: the handles are live.
        unsafe {
            ze!(zeVirtualMemQueryPageSize(self.handle.0, self.device.handle.0, SMALLEST_MAPPING, &mut page))?;
            ze!(zeVirtualMemReserve(self.handle.0, null(), size, &mut address))?;
        }
        Ok((address as u64, page.max(SMALLEST_MAPPING) as u64))
    }

    /// # Safety
    /// The range must be reserved, and not mapped.
    pub unsafe fn map(&self, range: &Range<u64>) -> Result<Physical> {
        let (context, device, (start, size)) = (self.handle.0, self.device.handle.0, parts(range));
        let stype = ZE_STRUCTURE_TYPE_PHYSICAL_MEM_DESC;
        let mut description = ze_physical_mem_desc_t { stype, size, ..Default::default() };
        // SAFETY: the caller's promise, and each failure undoes only the steps before it.
        unsafe {
            let physical = Handle::create(|out| ze!(zePhysicalMemCreate(context, device, &mut description, out)))?;
            ze!(zeVirtualMemMap(context, start, size, physical.0, 0, ZE_MEMORY_ACCESS_ATTRIBUTE_READWRITE))
                .inspect_err(|_| _ = ze!(zePhysicalMemDestroy(context, physical.0)))?;
            // A kernel's argument makes only the mapping at that address resident, and a block may span several.
            ze!(zeContextMakeMemoryResident(context, device, start, size))
                .inspect_err(|_| self.unmap(range, physical))?;
            Ok(physical)
        }
    }

    /// # Safety
    /// The two must come from one `map`, and nothing may use them any more.
    pub unsafe fn unmap(&self, range: &Range<u64>, physical: Physical) {
        let (start, size) = parts(range);
        // SAFETY: the caller's promise.
        unsafe {
            ze!(zeVirtualMemUnmap(self.handle.0, start, size)).ok();
            ze!(zePhysicalMemDestroy(self.handle.0, physical.0)).ok();
        }
    }

    /// # Safety
    /// The range must be one whole reservation, without mappings.
    pub unsafe fn unreserve(&self, range: &Range<u64>) {
        let (start, size) = parts(range);
        // SAFETY: the caller's promise.
        unsafe { ze!(zeVirtualMemFree(self.handle.0, start, size)) }.ok();
    }
}
