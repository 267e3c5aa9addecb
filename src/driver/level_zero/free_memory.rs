//! How much of a device's memory is free, across all processes.

use super::{Handle, devices::properties, enumerate};
use crate::config;
use level_zero_sys::*;
use std::{ptr::null_mut, sync::OnceLock};

pub struct FreeMemoryQuery {
    device: Handle<_ze_device_handle_t>,
    reports_usable_memory: bool,
    pci_address: Option<[u32; 4]>,
    /// Sysman is slow to start, so it is left alone until it is needed.
    modules: OnceLock<Vec<Handle<_zes_mem_handle_t>>>,
}

impl FreeMemoryQuery {
    pub fn new(
        device: Handle<_ze_device_handle_t>,
        reports_usable_memory: bool,
        pci_address: Option<[u32; 4]>,
    ) -> Self {
        Self { device, reports_usable_memory, pci_address, modules: OnceLock::new() }
    }

    pub fn read(&self) -> Option<u64> {
        self.usable_memory().or_else(|| self.ask_sysman())
    }

    fn usable_memory(&self) -> Option<u64> {
        if !self.reports_usable_memory {
            return None;
        }
        let stype = ZE_STRUCTURE_TYPE_DEVICE_USABLEMEM_SIZE_EXT_PROPERTIES;
        let mut usable = ze_device_usablemem_size_ext_properties_t { stype, ..Default::default() };
        properties(self.device.0, (&raw mut usable).cast()).ok()?;
        Some(usable.currUsableMemSize)
    }

    fn ask_sysman(&self) -> Option<u64> {
        let modules = self.modules.get_or_init(|| self.find_modules().unwrap_or_default());
        if modules.is_empty() {
            return None;
        }
        let mut free = 0;
        for module in modules {
            let mut state = zes_mem_state_t { stype: ZES_STRUCTURE_TYPE_MEM_STATE, ..Default::default() };
            // SAFETY: the module is live, and the structure has its type set.
            unsafe { ze!(zesMemoryGetState(module.0, &mut state)) }.ok()?;
            free += state.free;
        }
        Some(free)
    }

    fn find_modules(&self) -> Option<Vec<Handle<_zes_mem_handle_t>>> {
        let modules_of = |device| {
            // SAFETY: the handle is of the kind that sysman's mode takes, and `enumerate` makes room for the modules.
            enumerate(null_mut(), |count, out| unsafe { ze!(zesDeviceEnumMemoryModules(device, count, out)) }).ok()
        };
        // Sysman has two modes. With ZES_ENABLE_SYSMAN=1 it takes ordinary device handles, and after `zesInit` its own.
        // The driver misreads a handle of the other mode, so the mode is settled once. That happens before `zesInit`,
        // when a driver that ignored the variable still just refuses an ordinary handle.
        static TAKES_ORDINARY_HANDLES: OnceLock<bool> = OnceLock::new();
        let is_legacy = || config::get().legacy_sysman && modules_of(self.device.0).is_some();
        let device = if *TAKES_ORDINARY_HANDLES.get_or_init(is_legacy) { self.device.0 } else { self.find_device()? };
        Some(modules_of(device)?.into_iter().map(Handle).collect())
    }

    fn find_device(&self) -> Option<zes_device_handle_t> {
        let wanted = self.pci_address?;
        // SAFETY: the handles are live, the structure has its type set, and `enumerate` makes room for the arrays.
        unsafe {
            ze!(zesInit(0)).ok()?;
            let drivers = enumerate(null_mut(), |count, out| ze!(zesDriverGet(count, out))).ok()?;
            let devices_of = |driver| enumerate(null_mut(), |count, out| ze!(zesDeviceGet(driver, count, out)));
            drivers.into_iter().flat_map(devices_of).flatten().find(|device| {
                let mut pci = zes_pci_properties_t { stype: ZES_STRUCTURE_TYPE_PCI_PROPERTIES, ..Default::default() };
                let is_known = ze!(zesDevicePciGetProperties(*device, &mut pci)).is_ok();
                is_known && wanted == [pci.address.domain, pci.address.bus, pci.address.device, pci.address.function]
            })
        }
    }
}
