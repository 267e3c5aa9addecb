//! What a device's chip has, where the driver's plain answer is missing or wrong.

use super::devices::properties;
use crate::driver::MatrixUnits;
use level_zero_sys::*;

/// The graphics IP's architecture and release, such as 12.55 for the Arc A770.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct IpVersion(u32, u32);

impl IpVersion {
    /// Nothing where the driver is too old to say, as 22.43 is.
    pub fn of(device: ze_device_handle_t) -> Option<Self> {
        let mut ip =
            ze_device_ip_version_ext_t { stype: ZE_STRUCTURE_TYPE_DEVICE_IP_VERSION_EXT, ..Default::default() };
        properties(device, (&raw mut ip).cast()).ok()?;
        (ip.ipVersion != 0).then_some(Self(ip.ipVersion >> 22, ip.ipVersion >> 14 & 0xff))
    }

    /// Iris Xe, UHD and DG1.
    pub fn is_gen12lp(self) -> bool {
        (Self(12, 0)..=Self(12, 10)).contains(&self)
    }

    fn is_arc_a(self) -> bool {
        (Self(12, 55)..=Self(12, 57)).contains(&self)
    }
}

/// A chip without matrix units builds their instructions all the same, so only the driver or the IP version can tell.
pub fn matrix_units(
    device: ze_device_handle_t,
    driver_can_tell: bool,
    ip: Option<IpVersion>,
    width: u32,
) -> Option<MatrixUnits> {
    // Intel's driver can from 23.48 on, and Ubuntu 24.04 has 23.43.
    if !driver_can_tell {
        return ip?.is_arc_a().then_some(MatrixUnits::Xmx8);
    }
    let stype = ZE_STRUCTURE_INTEL_DEVICE_MODULE_DP_EXP_PROPERTIES;
    let mut products = ze_intel_device_module_dp_exp_properties_t { stype, ..Default::default() };
    let stype = ZE_STRUCTURE_TYPE_DEVICE_MODULE_PROPERTIES;
    let mut module = ze_device_module_properties_t { stype, pNext: (&raw mut products).cast(), ..Default::default() };
    // SAFETY: the device is live, and both structures have their types set.
    unsafe { ze!(zeDeviceGetModuleProperties(device, &mut module)) }.ok()?;
    let units = if width == 8 { MatrixUnits::Xmx8 } else { MatrixUnits::Xmx16 };
    (products.flags & ZE_INTEL_DEVICE_MODULE_EXP_FLAG_DPAS != 0).then_some(units)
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
