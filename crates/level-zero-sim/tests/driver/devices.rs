//! Chips and driver versions.

use std::collections::BTreeSet;
use std::ffi::c_char;

use level_zero_sys::*;

use crate::gpu::{Gpu, Status, devices, tagged, ze};
use crate::scenario::{Scenario, passes};

fn text(field: &[c_char]) -> String {
    field.iter().take_while(|&&byte| byte != 0).map(|&byte| char::from(byte as u8)).collect()
}

/// The core properties, the IP version and the free memory.
fn properties(device: ze_device_handle_t) -> Status<(ze_device_properties_t, u32, u64)> {
    let mut usable =
        tagged!(ze_device_usablemem_size_ext_properties_t, ZE_STRUCTURE_TYPE_DEVICE_USABLEMEM_SIZE_EXT_PROPERTIES);
    let mut ip = tagged!(ze_device_ip_version_ext_t, ZE_STRUCTURE_TYPE_DEVICE_IP_VERSION_EXT);
    ip.pNext = (&raw mut usable).cast();
    let mut core = tagged!(ze_device_properties_t, ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES, pNext: (&raw mut ip).cast());
    ze!(zeDeviceGetProperties(device, &mut core))?;
    Ok((core, ip.ipVersion, usable.currUsableMemSize))
}

/// The driver's API version, and whether it lists the extension for free memory.
fn driver_features(driver: ze_driver_handle_t) -> Status<(ze_api_version_t, bool)> {
    let mut version = 0;
    ze!(zeDriverGetApiVersion(driver, &mut version))?;
    let mut extensions = [ze_driver_extension_properties_t::default(); 16];
    ze!(zeDriverGetExtensionProperties(driver, &mut 16, extensions.as_mut_ptr()))?;
    Ok((version, extensions.iter().any(|extension| text(&extension.name).contains("usablemem"))))
}

#[test]
fn each_chip_has_its_own_profile() {
    // Key, IP version, integrated, narrowest sub-group, KiB of local memory, matrix units.
    let expected = [
        ("bmg", (20, 1), false, 16, 128, true),
        ("lnl", (20, 4), true, 16, 128, true),
        ("ptl", (30, 0), true, 16, 128, true),
        ("dg2", (12, 55), false, 8, 64, true),
        ("mtl", (12, 71), true, 8, 64, false),
        ("tgllp", (12, 0), true, 8, 64, false),
        ("bmg", (20, 1), false, 16, 128, true),
    ];
    Scenario::new(&[("ZE_SIM_CHIPS", "bmg,lnl,ptl,dg2,mtl,tgllp,bmg")]).passes(|| {
        let mut identities = (BTreeSet::new(), BTreeSet::new());
        for (device, expected) in devices()?.1.into_iter().zip(expected) {
            let (core, ip, _) = properties(device)?;
            let mut compute = tagged!(ze_device_compute_properties_t, ZE_STRUCTURE_TYPE_DEVICE_COMPUTE_PROPERTIES);
            ze!(zeDeviceGetComputeProperties(device, &mut compute))?;
            let mut units =
                tagged!(ze_intel_device_module_dp_exp_properties_t, ZE_STRUCTURE_INTEL_DEVICE_MODULE_DP_EXP_PROPERTIES);
            let mut module = tagged!(ze_device_module_properties_t, ZE_STRUCTURE_TYPE_DEVICE_MODULE_PROPERTIES);
            module.pNext = (&raw mut units).cast();
            ze!(zeDeviceGetModuleProperties(device, &mut module))?;
            let mut pci = tagged!(ze_pci_ext_properties_t, ZE_STRUCTURE_TYPE_PCI_EXT_PROPERTIES);
            ze!(zeDevicePciGetPropertiesExt(device, &mut pci))?;

            let name = text(&core.name);
            assert!(name.starts_with("Simulated") && name.contains(expected.0), "{name}");
            let found = (
                expected.0,
                (ip >> 22, ip >> 14 & 0xff),
                core.flags & ZE_DEVICE_PROPERTY_FLAG_INTEGRATED != 0,
                compute.subGroupSizes[0],
                compute.maxSharedLocalMemory >> 10,
                units.flags & ZE_INTEL_DEVICE_MODULE_EXP_FLAG_DPAS != 0,
            );
            assert_eq!(found, expected);
            identities.0.insert(pci.address.bus);
            identities.1.insert(core.uuid.id);
        }
        assert_eq!((identities.0.len(), identities.1.len()), (expected.len(), expected.len()));
        Ok(())
    });
}

#[test]
fn one_queue_group_computes_and_copies() {
    passes(|| {
        let (mut count, device) = (4, devices()?.1[0]);
        let mut groups =
            [tagged!(ze_command_queue_group_properties_t, ZE_STRUCTURE_TYPE_COMMAND_QUEUE_GROUP_PROPERTIES); 4];
        ze!(zeDeviceGetCommandQueueGroupProperties(device, &mut count, groups.as_mut_ptr()))?;
        let both = ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COMPUTE | ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COPY;
        assert_eq!((count, groups[0].flags), (1, both));
        Ok(())
    });
}

#[test]
fn free_memory_follows_allocations() {
    passes(|| {
        assert_eq!(driver_features(devices()?.0)?, (ZE_API_VERSION_1_15, true));
        let gpu = Gpu::open(0)?;
        let mut total = tagged!(ze_device_memory_properties_t, ZE_STRUCTURE_TYPE_DEVICE_MEMORY_PROPERTIES);
        ze!(zeDeviceGetMemoryProperties(gpu.device, &mut 1, &mut total))?;
        let memory = gpu.device_memory(1 << 30)?;
        assert_eq!(properties(gpu.device)?.2, total.totalSize - (1 << 30));
        gpu.free(memory)?;
        assert_eq!(properties(gpu.device)?.2, total.totalSize);
        Ok(())
    });
}

#[test]
fn an_old_driver_lacks_newer_extensions() {
    Scenario::new(&[("ZE_SIM_API_VERSION", "1.5")]).passes(|| {
        let (driver, devices) = devices()?;
        assert_eq!(driver_features(driver)?, (ZE_API_VERSION_1_5, false));
        assert_eq!(properties(devices[0])?.2, 0);
        Ok(())
    });
}

#[test]
fn an_unknown_chip_is_explained() {
    let outcome = Scenario::new(&[("ZE_SIM_CHIPS", "bmg,pvc")]).run(|| {
        assert_eq!(devices().err(), Some(ZE_RESULT_ERROR_UNINITIALIZED));
        Ok(())
    });
    assert!(outcome.status.success(), "{}", outcome.stderr);
    assert!(outcome.stderr.contains(r#"unknown chip "pvc"; choose from bmg, lnl"#), "{}", outcome.stderr);
}
