//! `zeInit*`, `zeDriver*` and `zeContext*`.

use std::ffi::CStr;

use level_zero_sys::*;

use super::call;
use super::lifetime::{driver, start};
use super::pointers::{descriptor, enumerate, input_slice, name_field, output, write_properties};
use crate::error::{Result, failure, require};
use crate::model::Id;
use crate::settings::Settings;

/// Each extension, and the API version from which the driver offers it.
const EXTENSIONS: [(&CStr, ze_api_version_t); 6] = [
    (ZE_RELAXED_ALLOCATION_LIMITS_EXP_NAME, ZE_API_VERSION_1_0),
    (ZE_PCI_PROPERTIES_EXT_NAME, ZE_API_VERSION_1_3),
    (ZE_DEVICE_IP_VERSION_EXT_NAME, ZE_API_VERSION_1_3),
    (ZE_INTEL_DEVICE_MODULE_DP_PROPERTIES_EXP_NAME, ZE_API_VERSION_1_6),
    (ZE_EXTERNAL_MEMORY_MAPPING_EXT_NAME, ZE_API_VERSION_1_14),
    (ZE_DEVICE_USABLEMEM_SIZE_PROPERTIES_EXT_NAME, ZE_API_VERSION_1_15),
];

pub fn offers(api_version: ze_api_version_t, extension: &CStr) -> bool {
    EXTENSIONS.iter().any(|&(name, since)| name == extension && api_version >= since)
}

pub fn handles() -> Result<Vec<ze_driver_handle_t>> {
    Ok(driver()?.handles.iter().map(|id| id.handle()).collect())
}

pub extern "C" fn init(flags: ze_init_flags_t) -> ze_result_t {
    call("zeInit", || match flags {
        ZE_INIT_FLAG_VPU_ONLY => Err(failure!(ZE_RESULT_ERROR_UNINITIALIZED, "this driver has only GPUs")),
        _ => start(),
    })
}

pub unsafe extern "C" fn init_drivers(
    count: *mut u32,
    drivers: *mut ze_driver_handle_t,
    desc: *mut ze_init_driver_type_desc_t,
) -> ze_result_t {
    call("zeInitDrivers", || {
        // SAFETY: the application vouches for its pointers.
        let flags = unsafe { descriptor(desc) }?.flags;
        require!(flags != 0, ZE_RESULT_ERROR_INVALID_ENUMERATION, "no driver type is asked for");
        start()?;
        let matching = if flags & ZE_INIT_DRIVER_TYPE_FLAG_GPU != 0 { handles()? } else { Vec::new() };
        // SAFETY: as above.
        unsafe { enumerate(count, drivers, &matching) }
    })
}

pub unsafe extern "C" fn get(count: *mut u32, drivers: *mut ze_driver_handle_t) -> ze_result_t {
    // SAFETY: the application vouches for its pointers.
    call("zeDriverGet", || unsafe { enumerate(count, drivers, &handles()?) })
}

pub unsafe extern "C" fn get_api_version(handle: ze_driver_handle_t, version: *mut ze_api_version_t) -> ze_result_t {
    call("zeDriverGetApiVersion", || {
        let driver = driver()?;
        driver.check_handle(handle.into())?;
        // SAFETY: the application vouches for its pointers.
        unsafe { output(version) }?.write(driver.api_version);
        Ok(())
    })
}

pub unsafe extern "C" fn get_properties(handle: ze_driver_handle_t, out: *mut ze_driver_properties_t) -> ze_result_t {
    call("zeDriverGetProperties", || {
        let driver = driver()?;
        driver.check_handle(handle.into())?;
        let properties = ze_driver_properties_t {
            uuid: ze_driver_uuid_t { id: *b"level-zero-sim\0\0" },
            // Intel's layout: a byte each for the major and minor version, then the build number.
            driverVersion: 1 << 24 | (driver.api_version & 0xff) << 16 | u32::from(Settings::get()?.build_number),
            ..Default::default()
        };
        // SAFETY: the application vouches for its pointers.
        unsafe { write_properties(out, properties) }.map(drop)
    })
}

pub unsafe extern "C" fn get_extension_properties(
    handle: ze_driver_handle_t,
    count: *mut u32,
    out: *mut ze_driver_extension_properties_t,
) -> ze_result_t {
    call("zeDriverGetExtensionProperties", || {
        let driver = driver()?;
        driver.check_handle(handle.into())?;
        let extensions: Vec<_> = (EXTENSIONS.iter().filter(|(name, _)| offers(driver.api_version, name)))
            .map(|(name, _)| ze_driver_extension_properties_t { name: name_field(name.to_bytes()), version: 1 << 16 })
            .collect();
        // SAFETY: the application vouches for its pointers.
        unsafe { enumerate(count, out, &extensions) }
    })
}

pub unsafe extern "C" fn create_context(
    handle: ze_driver_handle_t,
    desc: *const ze_context_desc_t,
    context: *mut ze_context_handle_t,
) -> ze_result_t {
    call("zeContextCreate", || {
        // SAFETY: the application vouches for its pointers.
        let (_, context) = unsafe { (descriptor(desc)?, output(context)?) };
        context.write(driver()?.create_context(handle.into(), &[])?.handle());
        Ok(())
    })
}

pub unsafe extern "C" fn create_context_on(
    handle: ze_driver_handle_t,
    desc: *const ze_context_desc_t,
    count: u32,
    devices: *mut ze_device_handle_t,
    context: *mut ze_context_handle_t,
) -> ze_result_t {
    call("zeContextCreateEx", || {
        // SAFETY: the application vouches for its pointers.
        let (_, context, devices) = unsafe {
            (descriptor(desc)?, output(context)?, if count == 0 { &[] } else { input_slice(devices, count as usize)? })
        };
        let devices: Vec<_> = devices.iter().copied().map(Id::from).collect();
        context.write(driver()?.create_context(handle.into(), &devices)?.handle());
        Ok(())
    })
}

pub extern "C" fn destroy_context(context: ze_context_handle_t) -> ze_result_t {
    call("zeContextDestroy", || driver()?.destroy_context(context.into()))
}
