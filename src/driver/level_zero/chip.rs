//! What a device's chip has, where the driver's plain answer is missing or wrong.

use super::devices::properties;
use crate::driver::profile::{IpVersion, XE_HPG_VERSIONS};
use level_zero_sys::*;

/// Nothing where the driver is too old to say, as 22.43 is.
pub fn ip_version(device: ze_device_handle_t) -> Option<IpVersion> {
    let mut ip = ze_device_ip_version_ext_t { stype: ZE_STRUCTURE_TYPE_DEVICE_IP_VERSION_EXT, ..Default::default() };
    properties(device, (&raw mut ip).cast()).ok()?;
    IpVersion::decode(ip.ipVersion)
}

/// A chip without matrix units builds their instructions all the same, so only the driver or the IP version can tell.
pub fn has_matrix_units(device: ze_device_handle_t, driver_can_tell: bool, version: Option<IpVersion>) -> bool {
    // Intel's driver reports them from 23.48 on, but Ubuntu 24.04 has 23.43.
    if !driver_can_tell {
        return version.is_some_and(|version| XE_HPG_VERSIONS.contains(&version));
    }
    let stype = ZE_STRUCTURE_INTEL_DEVICE_MODULE_DP_EXP_PROPERTIES;
    let mut products = ze_intel_device_module_dp_exp_properties_t { stype, ..Default::default() };
    let stype = ZE_STRUCTURE_TYPE_DEVICE_MODULE_PROPERTIES;
    let mut module = ze_device_module_properties_t { stype, pNext: (&raw mut products).cast(), ..Default::default() };
    // SAFETY: the device is live, and both structures have their types set.
    let answered = unsafe { ze!(zeDeviceGetModuleProperties(device, &mut module)) }.is_ok();
    answered && products.flags & ZE_INTEL_DEVICE_MODULE_EXP_FLAG_DPAS != 0
}

/// The lesser of two counts, since each can be too high. Intel's driver 26.27 counts every slice as full, even where
/// cores are fused off, and 23.43 counts the vector engines once for each slice.
pub fn cores(device: ze_device_handle_t, core: &ze_device_properties_t) -> u32 {
    let by_slices = (core.numSlices * core.numSubslicesPerSlice).max(1);
    let mut engines = ze_eu_count_ext_t { stype: ZE_STRUCTURE_TYPE_EU_COUNT_EXT, ..Default::default() };
    if properties(device, (&raw mut engines).cast()).is_err() || engines.numTotalEUs == 0 {
        return by_slices;
    }
    by_slices.min(engines.numTotalEUs.div_ceil(core.numEUsPerSubslice.max(1)))
}
