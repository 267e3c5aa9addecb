//! OpenCL, for people whose Level Zero is broken, and for the CPU and NVIDIA stand-ins. Device memory is
//! coarse-grained SVM, which gives real pointers, except on NVIDIA.

mod context;
mod nvidia;
mod program;
mod ptx;
mod queue;

use super::profile::{IntelGpu, IpVersion};
use super::{Adapter, DeviceInfo, DeviceKind, DeviceProfile, Gpu, MatrixUnits, pci_address};
use crate::error::{Error, Result};
use cl3::error_codes::{self, error_text};
use cl3::{device, platform};
use std::ffi::c_void;

const INTEL: u32 = 0x8086;

/// Any OpenCL object.
#[derive(Clone, Copy)]
struct Handle(*mut c_void);

// SAFETY: OpenCL's calls are thread-safe, except setting a kernel's arguments, which happens under a lock.
unsafe impl Send for Handle {}
// SAFETY: as above.
unsafe impl Sync for Handle {}

fn failure(call: &'static str) -> impl Fn(i32) -> Error {
    move |status| match status {
        error_codes::CL_MEM_OBJECT_ALLOCATION_FAILURE | error_codes::CL_OUT_OF_HOST_MEMORY => {
            Error::OutOfMemory { call }
        }
        _ => Error::Driver { call, status: error_text(status).to_owned() },
    }
}

struct Device {
    id: Handle,
    info: DeviceInfo,
}

impl Adapter for Device {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn barrier(&self) -> &'static str {
        "an in-order queue"
    }

    fn free_memory(&self) -> Option<u64> {
        None
    }

    fn open(&self, index: usize) -> Result<Gpu> {
        Ok(Gpu::new(context::OpenCl::open(self.id, &self.info)?, &self.info, index))
    }
}

pub fn adapters() -> Result<Vec<Box<dyn Adapter>>> {
    if !cl3::is_opencl_runtime_available() {
        return Err(Error::Invalid("the OpenCL loader, libOpenCL.so.1, is not installed".into()));
    }
    let platforms = platform::get_platform_ids().map_err(failure("clGetPlatformIDs"))?;
    let mut adapters: Vec<Box<dyn Adapter>> = Vec::new();
    for platform in platforms {
        // One broken platform must not hide the others.
        for id in device::get_device_ids(platform, device::CL_DEVICE_TYPE_ALL).unwrap_or_default() {
            if let Some(mut info) = describe(id) {
                info.term = format!("opencl:{}", adapters.len());
                adapters.push(Box::new(Device { id: Handle(id), info }));
            }
        }
    }
    Ok(adapters)
}

fn intel_gpu(id: *mut c_void, has_matrix_units: bool) -> Option<IntelGpu> {
    let sizes = device::get_device_data(id, cl3::ext::CL_DEVICE_SUB_GROUP_SIZES_INTEL).ok()?;
    let sub_group_sizes: Vec<usize> = bytemuck::pod_collect_to_vec(&sizes);
    let version = device::get_device_data(id, cl3::ext::CL_DEVICE_IP_VERSION_INTEL).unwrap_or_default();
    Some(IntelGpu {
        version: bytemuck::try_pod_read_unaligned(&version).ok().and_then(IpVersion::decode),
        // A sub-group is at least as wide as an engine.
        engine_width: if sub_group_sizes.contains(&8) { 8 } else { 16 },
        has_matrix_units,
    })
}

/// Nothing for a device that cannot run our kernels.
fn describe(id: *mut c_void) -> Option<DeviceInfo> {
    let query = |name| device::get_device_info(id, name).ok();
    let text = |name| query(name).map(String::from);
    let number = |name| query(name).map(u32::from);

    let vendor = number(device::CL_DEVICE_VENDOR_ID)?;
    let extensions = text(device::CL_DEVICE_EXTENSIONS)?;
    if vendor != nvidia::VENDOR_ID && !extensions.contains("cl_intel_subgroups") {
        return None;
    }
    let kind = match query(device::CL_DEVICE_TYPE)?.to_ulong() {
        device::CL_DEVICE_TYPE_CPU => DeviceKind::Cpu,
        device::CL_DEVICE_TYPE_GPU if number(device::CL_DEVICE_HOST_UNIFIED_MEMORY)? != 0 => DeviceKind::Integrated,
        device::CL_DEVICE_TYPE_GPU => DeviceKind::Discrete,
        _ => return None,
    };
    let has_xmx = extensions.contains("cl_intel_subgroup_matrix_multiply_accumulate");
    let profile = if vendor == nvidia::VENDOR_ID {
        nvidia::profile(id)?
    } else if vendor == INTEL && kind != DeviceKind::Cpu {
        intel_gpu(id, has_xmx)?.profile()
    } else {
        DeviceProfile { matrix_units: has_xmx.then_some(MatrixUnits::XMX_16), ..DeviceProfile::CPU }
    };
    let cores = u64::from(number(device::CL_DEVICE_MAX_COMPUTE_UNITS)?) / profile.compute_units_per_core;
    let pci = query(device::CL_DEVICE_PCI_BUS_INFO_KHR)
        .and_then(|bytes| bytemuck::try_pod_read_unaligned(&bytes.to_vec_uchar()).ok());
    Some(DeviceInfo {
        name: text(device::CL_DEVICE_NAME)?.trim().to_owned(),
        term: String::new(),
        driver: format!("OpenCL {}", text(device::CL_DRIVER_VERSION)?),
        kind,
        pci_address: pci.map(pci_address),
        memory: query(device::CL_DEVICE_GLOBAL_MEM_SIZE)?.to_ulong(),
        max_allocation: query(device::CL_DEVICE_MAX_MEM_ALLOC_SIZE)?.to_ulong(),
        profile: profile.with_cores(cores.max(1)),
    })
}
