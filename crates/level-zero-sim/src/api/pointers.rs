//! Reading and writing through the application's pointers.
//!
//! Every unsafe function here asks the same of its caller: a pointer is null, or valid for the type and count given.

use std::ffi::{c_char, c_void};
use std::mem::MaybeUninit;
use std::{ptr, slice};

use level_zero_sys::*;

use crate::error::{Error, Result, require, violation};

/// A structure that begins with `stype` and `pNext`.
pub trait Tagged: Sized {
    const STYPE: ze_structure_type_t;
}

macro_rules! tagged {
    ($($structure:ty = $stype:ident,)*) => {
        $(impl Tagged for $structure {
            const STYPE: ze_structure_type_t = $stype;
        })*
    };
}

tagged! {
    ze_command_list_desc_t = ZE_STRUCTURE_TYPE_COMMAND_LIST_DESC,
    ze_command_queue_desc_t = ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC,
    ze_command_queue_group_properties_t = ZE_STRUCTURE_TYPE_COMMAND_QUEUE_GROUP_PROPERTIES,
    ze_context_desc_t = ZE_STRUCTURE_TYPE_CONTEXT_DESC,
    ze_device_compute_properties_t = ZE_STRUCTURE_TYPE_DEVICE_COMPUTE_PROPERTIES,
    ze_device_ip_version_ext_t = ZE_STRUCTURE_TYPE_DEVICE_IP_VERSION_EXT,
    ze_device_mem_alloc_desc_t = ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC,
    ze_device_memory_properties_t = ZE_STRUCTURE_TYPE_DEVICE_MEMORY_PROPERTIES,
    ze_device_module_properties_t = ZE_STRUCTURE_TYPE_DEVICE_MODULE_PROPERTIES,
    ze_device_properties_t = ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES,
    ze_device_usablemem_size_ext_properties_t = ZE_STRUCTURE_TYPE_DEVICE_USABLEMEM_SIZE_EXT_PROPERTIES,
    ze_driver_properties_t = ZE_STRUCTURE_TYPE_DRIVER_PROPERTIES,
    ze_external_memmap_sysmem_ext_desc_t = ZE_STRUCTURE_TYPE_EXTERNAL_MEMMAP_SYSMEM_EXT_DESC,
    ze_eu_count_ext_t = ZE_STRUCTURE_TYPE_EU_COUNT_EXT,
    ze_physical_mem_desc_t = ZE_STRUCTURE_TYPE_PHYSICAL_MEM_DESC,
    zes_mem_state_t = ZES_STRUCTURE_TYPE_MEM_STATE,
    zes_pci_properties_t = ZES_STRUCTURE_TYPE_PCI_PROPERTIES,
    ze_fence_desc_t = ZE_STRUCTURE_TYPE_FENCE_DESC,
    ze_host_mem_alloc_desc_t = ZE_STRUCTURE_TYPE_HOST_MEM_ALLOC_DESC,
    ze_init_driver_type_desc_t = ZE_STRUCTURE_TYPE_INIT_DRIVER_TYPE_DESC,
    ze_intel_device_module_dp_exp_properties_t = ZE_STRUCTURE_INTEL_DEVICE_MODULE_DP_EXP_PROPERTIES,
    ze_kernel_desc_t = ZE_STRUCTURE_TYPE_KERNEL_DESC,
    ze_module_desc_t = ZE_STRUCTURE_TYPE_MODULE_DESC,
    ze_pci_ext_properties_t = ZE_STRUCTURE_TYPE_PCI_EXT_PROPERTIES,
    ze_relaxed_allocation_limits_exp_desc_t = ZE_STRUCTURE_TYPE_RELAXED_ALLOCATION_LIMITS_EXP_DESC,
}

fn null_pointer() -> Error {
    violation!(ZE_RESULT_ERROR_INVALID_NULL_POINTER, "a required pointer is null")
}

pub unsafe fn input<'a, T>(pointer: *const T) -> Result<&'a T> {
    // SAFETY: the caller vouches for the pointer.
    unsafe { pointer.as_ref() }.ok_or_else(null_pointer)
}

pub unsafe fn input_slice<'a, T>(pointer: *const T, count: usize) -> Result<&'a [T]> {
    if pointer.is_null() {
        return Err(null_pointer());
    }
    // SAFETY: the caller vouches for the pointer and the count.
    Ok(unsafe { slice::from_raw_parts(pointer, count) })
}

pub unsafe fn output<'a, T>(pointer: *mut T) -> Result<&'a mut MaybeUninit<T>> {
    // SAFETY: the caller vouches for the pointer.
    unsafe { pointer.cast::<MaybeUninit<T>>().as_mut() }.ok_or_else(null_pointer)
}

/// Borrows a descriptor whose `stype` is right.
pub unsafe fn descriptor<'a, T: Tagged>(pointer: *const T) -> Result<&'a T> {
    // SAFETY: the caller vouches for the pointer, and `T` begins like the base structure.
    let found = unsafe { input(pointer.cast::<ze_base_desc_t>()) }?.stype;
    let name = std::any::type_name::<T>().rsplit("::").next().unwrap_or_default().trim_start_matches('_');
    require!(found == T::STYPE, ZE_RESULT_ERROR_INVALID_ARGUMENT, "{name} has stype {found:#x}, not {:#x}", T::STYPE);
    // SAFETY: as above.
    unsafe { input(pointer) }
}

/// Overwrites a properties structure whose `stype` is right, keeping its header. Returns its `pNext`.
pub unsafe fn write_properties<T: Tagged>(pointer: *mut T, properties: T) -> Result<*mut c_void> {
    // SAFETY: the caller vouches for the pointer, and `T` begins like the base structure.
    unsafe {
        descriptor(pointer)?;
        let header = pointer.cast::<ze_base_properties_t>().read();
        pointer.write(properties);
        pointer.cast::<ze_base_properties_t>().write(header);
        Ok(header.pNext)
    }
}

/// Finds an extension structure in a `pNext` chain.
pub unsafe fn find_extension<T: Tagged>(mut next: *const c_void) -> Option<*mut T> {
    loop {
        // SAFETY: the caller vouches for the chain, whose every link begins like the base structure.
        let link = unsafe { next.cast::<ze_base_desc_t>().as_ref() }?;
        if link.stype == T::STYPE {
            return Some(next.cast_mut().cast());
        }
        next = link.pNext;
    }
}

/// Answers a query that first asks for a count and then for that many items, each of which `store` writes.
pub unsafe fn enumerate_with<T: Copy>(
    count: *mut u32,
    array: *mut T,
    items: &[T],
    store: impl Fn(*mut T, T) -> Result,
) -> Result {
    // SAFETY: the caller vouches for the pointer.
    let room = *unsafe { input(count) }? as usize;
    let answered = if room == 0 { items.len() } else { items.len().min(room) };
    // SAFETY: as above.
    unsafe { count.write(answered as u32) };
    if room == 0 || array.is_null() {
        return Ok(());
    }
    (0..answered).try_for_each(|index| store(array.wrapping_add(index), items[index]))
}

/// [`enumerate_with`] for items that have no header.
pub unsafe fn enumerate<T: Copy>(count: *mut u32, array: *mut T, items: &[T]) -> Result {
    // SAFETY: the caller vouches for the array, and the slot lies within it.
    unsafe {
        enumerate_with(count, array, items, |slot, item| {
            slot.write(item);
            Ok(())
        })
    }
}

/// [`enumerate_with`] for properties structures.
pub unsafe fn enumerate_properties<T: Copy + Tagged>(count: *mut u32, array: *mut T, items: &[T]) -> Result {
    // SAFETY: the caller vouches for the array, and the slot lies within it.
    unsafe { enumerate_with(count, array, items, |slot, item| write_properties(slot, item).map(drop)) }
}

/// Answers a query that first asks for a size and then for the bytes.
pub unsafe fn write_bytes(size: *mut usize, buffer: *mut u8, bytes: &[u8]) -> Result {
    if !buffer.is_null() {
        // SAFETY: the caller vouches for the pointer.
        let room = *unsafe { input(size) }?;
        require!(room >= bytes.len(), ZE_RESULT_ERROR_INVALID_SIZE, "{} bytes do not fit in {room}", bytes.len());
        // SAFETY: the buffer has room, and is the application's own.
        unsafe { ptr::copy_nonoverlapping(bytes.as_ptr(), buffer, bytes.len()) };
    }
    // SAFETY: the caller vouches for the pointer.
    unsafe { output(size) }?.write(bytes.len());
    Ok(())
}

/// Pads `text` with zeros, to fill a name field.
pub fn name_field<const N: usize>(text: &[u8]) -> [c_char; N] {
    std::array::from_fn(|index| text.get(index).map_or(0, |&byte| byte as c_char))
}
