//! `zeDevice*`.

use level_zero_sys::*;

use super::call;
use super::driver::offers;
use super::lifetime::driver;
use super::pointers::{enumerate, enumerate_properties, find_extension, name_field, output, write_properties};
use crate::chip::TICK_NANOSECONDS;
use crate::error::require;
use crate::model::{Device, MAX_FILL_PATTERN};

const INTEL_VENDOR_ID: u32 = 0x8086;
/// A domain of its own, so that an application never takes a device for one of the machine's real GPUs.
pub const PCI_DOMAIN: u32 = 0x51;

fn flag_if(condition: bool, flag: u32) -> u32 {
    if condition { flag } else { 0 }
}

pub unsafe extern "C" fn get(handle: ze_driver_handle_t, count: *mut u32, out: *mut ze_device_handle_t) -> ze_result_t {
    call("zeDeviceGet", || {
        let driver = driver()?;
        driver.check_handle(handle.into())?;
        let cards = driver.devices.iter().filter(|device| device.driver == handle.into() && device.parent.is_none());
        // SAFETY: the application vouches for its pointers.
        unsafe { enumerate(count, out, &cards.map(|card| card.id.handle()).collect::<Vec<_>>()) }
    })
}

pub unsafe extern "C" fn get_tiles(
    card: ze_device_handle_t,
    count: *mut u32,
    out: *mut ze_device_handle_t,
) -> ze_result_t {
    call("zeDeviceGetSubDevices", || {
        let driver = driver()?;
        let card = driver.device(card.into())?;
        let tiles = driver.devices.iter().filter(|device| device.parent == Some(card.id));
        // SAFETY: the application vouches for its pointers.
        unsafe { enumerate(count, out, &tiles.map(|tile| tile.id.handle()).collect::<Vec<_>>()) }
    })
}

pub unsafe extern "C" fn can_access_peer(
    device: ze_device_handle_t,
    peer: ze_device_handle_t,
    out: *mut ze_bool_t,
) -> ze_result_t {
    call("zeDeviceCanAccessPeer", || {
        let driver = driver()?;
        let (device, peer) = (driver.device(device.into())?, driver.device(peer.into())?);
        require!(device.driver == peer.driver, ZE_RESULT_ERROR_INVALID_ARGUMENT, "the peer belongs to another driver");
        // SAFETY: the application vouches for its pointers.
        unsafe { output(out) }?.write(device.can_access(&peer).into());
        Ok(())
    })
}

pub unsafe extern "C" fn get_properties(device: ze_device_handle_t, out: *mut ze_device_properties_t) -> ze_result_t {
    call("zeDeviceGetProperties", || {
        let driver = driver()?;
        let device = driver.device(device.into())?;
        // SAFETY: the application vouches for the structure and its chain.
        unsafe {
            let chain = write_properties(out, core_properties(device))?;
            if offers(driver.api_version, ZE_DEVICE_IP_VERSION_EXT_NAME)
                && let Some(extension) = find_extension::<ze_device_ip_version_ext_t>(chain)
            {
                (*extension).ipVersion = device.chip.ip_version;
            }
            if let Some(extension) = find_extension::<ze_eu_count_ext_t>(chain) {
                // Intel's driver 23.43 counts all engines once for each slice.
                let times = if driver.api_version <= ZE_API_VERSION_1_3 { device.chip.slices } else { 1 };
                (*extension).numTotalEUs = device.engines() * times;
            }
            if offers(driver.api_version, ZE_DEVICE_USABLEMEM_SIZE_PROPERTIES_EXT_NAME)
                && let Some(extension) = find_extension::<ze_device_usablemem_size_ext_properties_t>(chain)
            {
                (*extension).currUsableMemSize = driver.reported_free_memory(device);
            }
        }
        Ok(())
    })
}

fn core_properties(Device { index, chip, is_npu, .. }: Device) -> ze_device_properties_t {
    let mut uuid = *b"ze-sim\0\0\0\0\0\0\0\0\0\0";
    uuid[8..].copy_from_slice(&(u64::from(chip.pci_device_id) << 32 | index as u64).to_be_bytes());
    ze_device_properties_t {
        type_: if is_npu { ZE_DEVICE_TYPE_VPU } else { ZE_DEVICE_TYPE_GPU },
        timerResolution: TICK_NANOSECONDS,
        timestampValidBits: 36,
        vendorId: INTEL_VENDOR_ID,
        deviceId: chip.pci_device_id,
        flags: flag_if(chip.integrated, ZE_DEVICE_PROPERTY_FLAG_INTEGRATED),
        maxMemAllocSize: chip.max_allocation,
        numThreadsPerEU: chip.threads_per_engine,
        physicalEUSimdWidth: chip.sub_group_sizes[0],
        numEUsPerSubslice: chip.engines_per_core,
        numSubslicesPerSlice: chip.cores_per_slice,
        numSlices: chip.slices,
        uuid: ze_device_uuid_t { id: uuid },
        name: name_field(format!("Simulated {} ({})", chip.product, chip.key).as_bytes()),
        ..Default::default()
    }
}

pub unsafe extern "C" fn get_compute_properties(
    device: ze_device_handle_t,
    out: *mut ze_device_compute_properties_t,
) -> ze_result_t {
    call("zeDeviceGetComputeProperties", || {
        let chip = driver()?.device(device.into())?.chip;
        let properties = ze_device_compute_properties_t {
            maxTotalGroupSize: chip.max_group_size,
            maxGroupSizeX: chip.max_group_size,
            maxGroupSizeY: chip.max_group_size,
            maxGroupSizeZ: chip.max_group_size,
            maxGroupCountX: u32::MAX,
            maxGroupCountY: u32::MAX,
            maxGroupCountZ: u32::MAX,
            maxSharedLocalMemory: chip.local_memory,
            numSubGroupSizes: chip.sub_group_sizes.len() as u32,
            subGroupSizes: std::array::from_fn(|index| chip.sub_group_sizes.get(index).copied().unwrap_or(0)),
            ..Default::default()
        };
        // SAFETY: the application vouches for its pointers.
        unsafe { write_properties(out, properties) }.map(drop)
    })
}

pub unsafe extern "C" fn get_module_properties(
    device: ze_device_handle_t,
    out: *mut ze_device_module_properties_t,
) -> ze_result_t {
    const IEEE: ze_device_fp_flags_t = ZE_DEVICE_FP_FLAG_DENORM
        | ZE_DEVICE_FP_FLAG_INF_NAN
        | ZE_DEVICE_FP_FLAG_ROUND_TO_NEAREST
        | ZE_DEVICE_FP_FLAG_FMA;

    call("zeDeviceGetModuleProperties", || {
        let driver = driver()?;
        let chip = driver.device(device.into())?.chip;
        let properties = ze_device_module_properties_t {
            spirvVersionSupported: driver.max_spirv_version(),
            flags: ZE_DEVICE_MODULE_FLAG_FP16
                | ZE_DEVICE_MODULE_FLAG_INT64_ATOMICS
                | ZE_DEVICE_MODULE_FLAG_DP4A
                | flag_if(chip.has_fp64, ZE_DEVICE_MODULE_FLAG_FP64),
            fp16flags: IEEE,
            fp32flags: IEEE,
            fp64flags: flag_if(chip.has_fp64, IEEE),
            maxArgumentsSize: 2048,
            ..Default::default()
        };
        // SAFETY: the application vouches for the structure and its chain.
        unsafe {
            let chain = write_properties(out, properties)?;
            if offers(driver.api_version, ZE_INTEL_DEVICE_MODULE_DP_PROPERTIES_EXP_NAME)
                && let Some(extension) = find_extension::<ze_intel_device_module_dp_exp_properties_t>(chain)
            {
                (*extension).flags = ZE_INTEL_DEVICE_MODULE_EXP_FLAG_DP4A
                    | flag_if(chip.has_matrix_units, ZE_INTEL_DEVICE_MODULE_EXP_FLAG_DPAS);
            }
        }
        Ok(())
    })
}

pub unsafe extern "C" fn get_memory_properties(
    device: ze_device_handle_t,
    count: *mut u32,
    out: *mut ze_device_memory_properties_t,
) -> ze_result_t {
    call("zeDeviceGetMemoryProperties", || {
        let size = driver()?.device(device.into())?.memory;
        let memory = ze_device_memory_properties_t { totalSize: size, name: name_field(b"DDR"), ..Default::default() };
        // SAFETY: the application vouches for its pointers.
        unsafe { enumerate_properties(count, out, &[memory]) }
    })
}

pub unsafe extern "C" fn get_command_queue_group_properties(
    device: ze_device_handle_t,
    count: *mut u32,
    out: *mut ze_command_queue_group_properties_t,
) -> ze_result_t {
    call("zeDeviceGetCommandQueueGroupProperties", || {
        driver()?.device(device.into())?;
        let group = ze_command_queue_group_properties_t {
            flags: ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COMPUTE | ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COPY,
            maxMemoryFillPatternSize: MAX_FILL_PATTERN,
            numQueues: 1,
            ..Default::default()
        };
        // SAFETY: the application vouches for its pointers.
        unsafe { enumerate_properties(count, out, &[group]) }
    })
}

pub unsafe extern "C" fn get_pci_properties(
    device: ze_device_handle_t,
    out: *mut ze_pci_ext_properties_t,
) -> ze_result_t {
    call("zeDevicePciGetPropertiesExt", || {
        let bus = driver()?.device(device.into())?.bus;
        let properties = ze_pci_ext_properties_t {
            address: ze_pci_address_ext_t { domain: PCI_DOMAIN, bus, device: 0, function: 0 },
            maxSpeed: ze_pci_speed_ext_t { genVersion: -1, width: -1, maxBandwidth: -1 },
            ..Default::default()
        };
        // SAFETY: the application vouches for its pointers.
        unsafe { write_properties(out, properties) }.map(drop)
    })
}
