//! Extensions of Intel's GPU driver that the loader's headers lack.

use core::ffi::{CStr, c_void};

use crate::ze_structure_type_t;

pub const ZE_INTEL_DEVICE_MODULE_DP_PROPERTIES_EXP_NAME: &CStr = c"ZE_intel_experimental_device_module_dp_properties";
pub const ZE_STRUCTURE_INTEL_DEVICE_MODULE_DP_EXP_PROPERTIES: ze_structure_type_t = 0x30013;

pub type ze_intel_device_module_exp_flags_t = u32;
/// The device has the four-way integer dot product.
pub const ZE_INTEL_DEVICE_MODULE_EXP_FLAG_DP4A: ze_intel_device_module_exp_flags_t = 1 << 0;
/// The device has matrix units (XMX).
pub const ZE_INTEL_DEVICE_MODULE_EXP_FLAG_DPAS: ze_intel_device_module_exp_flags_t = 1 << 1;

/// Chained onto `zeDeviceGetModuleProperties`, whose own flags say nothing of matrix units.
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct ze_intel_device_module_dp_exp_properties_t {
    pub stype: ze_structure_type_t,
    pub pNext: *mut c_void,
    pub flags: ze_intel_device_module_exp_flags_t,
}
