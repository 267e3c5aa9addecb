//! `zeKernel*`.

use std::ffi::{CStr, c_void};

use level_zero_sys::*;

use super::call;
use super::claim::Claim;
use super::lifetime::driver;
use super::pointers::{descriptor, input_slice, output};
use crate::error::require;
use crate::model::ArgumentValue;

pub unsafe extern "C" fn create(
    module: ze_module_handle_t,
    desc: *const ze_kernel_desc_t,
    kernel: *mut ze_kernel_handle_t,
) -> ze_result_t {
    call("zeKernelCreate", || {
        // SAFETY: the application vouches for its pointers.
        let (desc, kernel) = unsafe { (descriptor(desc)?, output(kernel)?) };
        require!(!desc.pKernelName.is_null(), ZE_RESULT_ERROR_INVALID_NULL_POINTER, "the kernel's name is null");
        // SAFETY: as above.
        let name = unsafe { CStr::from_ptr(desc.pKernelName) };
        kernel.write(driver()?.create_kernel(module.into(), name)?.handle());
        Ok(())
    })
}

pub extern "C" fn destroy(kernel: ze_kernel_handle_t) -> ze_result_t {
    call("zeKernelDestroy", || {
        let _claim = Claim::new(kernel)?;
        driver()?.destroy_kernel(kernel.into())
    })
}

pub extern "C" fn set_group_size(kernel: ze_kernel_handle_t, x: u32, y: u32, z: u32) -> ze_result_t {
    call("zeKernelSetGroupSize", || {
        let _claim = Claim::new(kernel)?;
        driver()?.set_group_size(kernel.into(), [x, y, z])
    })
}

pub unsafe extern "C" fn set_argument_value(
    kernel: ze_kernel_handle_t,
    index: u32,
    size: usize,
    value: *const c_void,
) -> ze_result_t {
    call("zeKernelSetArgumentValue", || {
        let _claim = Claim::new(kernel)?;
        // SAFETY: the application vouches for its pointers.
        let value =
            unsafe { input_slice(value.cast(), size) }.map_or(ArgumentValue::Null { size }, ArgumentValue::Bytes);
        driver()?.set_argument(kernel.into(), index as usize, value)
    })
}
