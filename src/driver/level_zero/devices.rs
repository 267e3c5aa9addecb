//! Lists Intel's GPUs, without creating anything on them.

use super::chip;
use super::context::LevelZeroDriver;
use super::free_memory::FreeMemoryQuery;
use super::{Handle, api, enumerate};
use crate::driver::profile::{IntelGpu, XE_LP_VERSIONS};
use crate::driver::{Adapter, DeviceInfo, DeviceKind, Gpu, pci_address};
use crate::error::{Error, Result};
use ggml_sycl_diagnosis::driver_release;
use level_zero_sys::*;
use std::ffi::{CStr, c_char, c_void};
use std::{ptr::null_mut, sync::Arc};
use tracing::warn;

const INTEL: u32 = 0x8086;
/// Intel's driver gives its version as 1.3 and a build number.
const VERSION_1_3: u32 = 0x0103_0000;
const RELEASE_24_22: u32 = VERSION_1_3 + 29735;

#[derive(Clone)]
pub struct Device {
    pub driver: Handle<_ze_driver_handle_t>,
    pub handle: Handle<_ze_device_handle_t>,
    api_version: ze_api_version_t,
    driver_version: u32,
    /// The group of queues that run kernels.
    pub compute_group: u32,
    /// Not on Xe-LP, where driver 26.27 flushes the data cache after each command of such a list. A barrier only
    /// stalls.
    pub uses_in_order_lists: bool,
    /// Before 24.22, on chips with engines of width 8, the driver's copies and fills cut the length of an allocation to
    /// 32 bits, and skip the rest without a word.
    pub mishandles_large_allocations: bool,
    /// Intel's legacy driver, which is frozen at API 1.5, gets ordinary allocations: nothing has tried its mappings.
    pub has_virtual_memory: bool,
    pub imports_host_memory: bool,
    pub tick_nanoseconds: u64,
    pub timestamp_bits: u32,
    /// Only for discrete GPUs. For integrated ones, drivers count the page cache as used.
    pub free_memory_query: Option<Arc<FreeMemoryQuery>>,
    pub info: DeviceInfo,
}

impl Adapter for Device {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn driver_in_words(&self) -> String {
        let api = api_in_words(self.api_version);
        let build = self.driver_version.wrapping_sub(VERSION_1_3);
        match driver_release(build) {
            Some(release) => format!("{release} (build {build}), {api}"),
            None => format!("build {}, {api}", self.driver_version & 0xffff),
        }
    }

    fn barrier(&self) -> &'static str {
        if self.uses_in_order_lists { "an in-order list" } else { "a barrier command" }
    }

    fn with_other_barrier(&self) -> Option<Box<dyn Adapter>> {
        let other = Self { uses_in_order_lists: !self.uses_in_order_lists, ..self.clone() };
        if self.api_version >= ZE_API_VERSION_1_7 { Some(Box::new(other)) } else { None }
    }

    fn free_memory(&self) -> Option<u64> {
        self.free_memory_query.as_ref()?.read()
    }

    fn imports_host_memory(&self) -> bool {
        self.imports_host_memory
    }

    fn sub_devices(&self) -> Vec<Box<dyn Adapter>> {
        // SAFETY: the device is live, and `enumerate` makes room for the handles.
        let tiles =
            enumerate(null_mut(), |count, out| unsafe { ze!(zeDeviceGetSubDevices(self.handle.0, count, out)) });
        let tiles = tiles.unwrap_or_default().into_iter().map(|tile| (self.driver.0, tile));
        describe_all(tiles, &format!("{}.", self.info.term))
    }

    fn open(&self, index: usize) -> Result<Gpu> {
        Ok(Gpu::new(LevelZeroDriver::new(self)?, &self.info, index))
    }
}

fn api_in_words(version: ze_api_version_t) -> String {
    format!("Level Zero {}.{}", version >> 16, version & 0xffff)
}

fn text(characters: &[c_char]) -> &CStr {
    CStr::from_bytes_until_nul(bytemuck::cast_slice(characters)).unwrap_or_default()
}

pub fn properties(device: ze_device_handle_t, extension: *mut c_void) -> Result<ze_device_properties_t> {
    let stype = ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES;
    let mut properties = ze_device_properties_t { stype, pNext: extension, ..Default::default() };
    // SAFETY: the device is live, and the extension is null or a typed structure that outlives the call.
    unsafe { ze!(zeDeviceGetProperties(device, &mut properties)) }.map(|()| properties)
}

fn drivers() -> Result<Vec<ze_driver_handle_t>> {
    api()?;
    let stype = ZE_STRUCTURE_TYPE_INIT_DRIVER_TYPE_DESC;
    let gpus = ze_init_driver_type_desc_t { stype, flags: ZE_INIT_DRIVER_TYPE_FLAG_GPU, ..Default::default() };
    // SAFETY: `enumerate` gives each call a count and room for that many handles.
    let found = unsafe {
        // Old drivers know only `zeInit`, which is deprecated and so may be missing from new ones.
        match ze!(zeInit(ZE_INIT_FLAG_GPU_ONLY)) {
            Ok(()) => enumerate(null_mut(), |count, drivers| ze!(zeDriverGet(count, drivers))),
            Err(first) => {
                enumerate(null_mut(), |count, drivers| ze!(zeInitDrivers(count, drivers, &mut { gpus }))).or(Err(first))
            }
        }
    };
    found.map_err(|error| Error::Invalid(format!("Level Zero found no Intel GPU with a working driver ({error})")))
}

pub fn adapters() -> Result<Vec<Box<dyn Adapter>>> {
    let devices_of = |driver| {
        // SAFETY: as in `drivers`. One broken driver must not hide the others.
        let devices = enumerate(null_mut(), |count, devices| unsafe { ze!(zeDeviceGet(driver, count, devices)) });
        devices.unwrap_or_default().into_iter().map(move |device| (driver, device))
    };
    Ok(describe_all(drivers()?.into_iter().flat_map(devices_of), "level_zero:"))
}

fn describe_all(
    handles: impl Iterator<Item = (ze_driver_handle_t, ze_device_handle_t)>,
    term_start: &str,
) -> Vec<Box<dyn Adapter>> {
    let mut adapters: Vec<Box<dyn Adapter>> = Vec::new();
    for (driver, handle) in handles {
        let mut device = match describe(driver, handle) {
            Ok(Some(device)) => device,
            Ok(None) => continue,
            Err(error) => {
                warn!("a Level Zero device is left out: {error}");
                continue;
            }
        };
        let index = adapters.len();
        device.info.term = format!("{term_start}{index}");
        // The tiles of a card have one address, and llama.cpp drops a device whose address it has seen.
        if adapters.iter().any(|other| other.info().pci_address == device.info.pci_address) {
            device.info.pci_address = device.info.pci_address.map(|address| format!("{address}-{index}"));
        }
        adapters.push(Box::new(device));
    }
    adapters
}

/// Nothing for a device that is no Intel GPU.
fn describe(driver: ze_driver_handle_t, device: ze_device_handle_t) -> Result<Option<Device>> {
    let core = properties(device, null_mut())?;
    if core.type_ != ZE_DEVICE_TYPE_GPU || core.vendorId != INTEL {
        return Ok(None);
    }

    let mut api_version = 0;
    let mut software = ze_driver_properties_t { stype: ZE_STRUCTURE_TYPE_DRIVER_PROPERTIES, ..Default::default() };
    let mut pci = ze_pci_ext_properties_t { stype: ZE_STRUCTURE_TYPE_PCI_EXT_PROPERTIES, ..Default::default() };
    let bank =
        ze_device_memory_properties_t { stype: ZE_STRUCTURE_TYPE_DEVICE_MEMORY_PROPERTIES, ..Default::default() };
    let stype = ZE_STRUCTURE_TYPE_COMMAND_QUEUE_GROUP_PROPERTIES;
    let group = ze_command_queue_group_properties_t { stype, ..Default::default() };
    // SAFETY: the handles are live, each structure has its type set, and `enumerate` makes room for the arrays.
    let (extensions, banks, groups, has_pci) = unsafe {
        ze!(zeDriverGetApiVersion(driver, &mut api_version))?;
        ze!(zeDriverGetProperties(driver, &mut software))?;
        (
            enumerate(Default::default(), |count, items| ze!(zeDriverGetExtensionProperties(driver, count, items)))?,
            enumerate(bank, |count, items| ze!(zeDeviceGetMemoryProperties(device, count, items)))?,
            enumerate(group, |count, items| ze!(zeDeviceGetCommandQueueGroupProperties(device, count, items)))?,
            ze!(zeDevicePciGetPropertiesExt(device, &mut pci)).is_ok(),
        )
    };

    let name = text(&core.name).to_string_lossy().into_owned();
    let compute_group = groups.iter().position(|group| group.flags & ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COMPUTE != 0);
    let compute_group = compute_group.ok_or_else(|| Error::Invalid(format!("{name} has no compute queue")))? as u32;
    let integrated = core.flags & ZE_DEVICE_PROPERTY_FLAG_INTEGRATED != 0;
    let ze_pci_address_ext_t { domain, bus, device: slot, function } = pci.address;
    let address = has_pci.then_some([domain, bus, slot, function]);
    let offers = |name: &CStr| extensions.iter().any(|extension| text(&extension.name) == name);
    let version = chip::ip_version(device);
    let gpu = IntelGpu {
        version,
        engine_width: core.physicalEUSimdWidth,
        has_matrix_units: chip::has_matrix_units(
            device,
            offers(ZE_INTEL_DEVICE_MODULE_DP_PROPERTIES_EXP_NAME),
            version,
        ),
    };
    let is_xe_lp = version.is_some_and(|version| XE_LP_VERSIONS.contains(&version));
    let info = DeviceInfo {
        name,
        term: String::new(),
        // Tuning files are named after this text, so it must stay as it is.
        driver: format!("{}, build {:#x}", api_in_words(api_version), software.driverVersion),
        kind: if integrated { DeviceKind::Integrated } else { DeviceKind::Discrete },
        pci_address: address.map(pci_address),
        memory: banks.iter().map(|bank| bank.totalSize).sum(),
        max_allocation: core.maxMemAllocSize,
        profile: gpu.profile().with_cores(chip::cores(device, &core).into()),
    };
    Ok(Some(Device {
        driver: Handle(driver),
        handle: Handle(device),
        api_version,
        driver_version: software.driverVersion,
        compute_group,
        uses_in_order_lists: api_version >= ZE_API_VERSION_1_7 && !is_xe_lp,
        mishandles_large_allocations: software.driverVersion < RELEASE_24_22 && gpu.engine_width == 8,
        has_virtual_memory: api_version >= ZE_API_VERSION_1_7,
        imports_host_memory: integrated && offers(ZE_EXTERNAL_MEMORY_MAPPING_EXT_NAME),
        tick_nanoseconds: core.timerResolution,
        timestamp_bits: core.timestampValidBits,
        free_memory_query: (!integrated).then(|| {
            Arc::new(FreeMemoryQuery::new(
                Handle(device),
                offers(ZE_DEVICE_USABLEMEM_SIZE_PROPERTIES_EXT_NAME),
                address,
            ))
        }),
        info,
    }))
}
