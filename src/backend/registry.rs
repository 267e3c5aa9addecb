//! The devices of this process, listed once.

use super::Device;
use crate::driver::{DeviceInfo, signals, toolchain};
use crate::{config, diagnosis, driver, process};
use std::sync::LazyLock;
use tracing::{debug, info, warn};

pub fn devices() -> &'static [Device] {
    static DEVICES: LazyLock<Vec<Device>> = LazyLock::new(|| {
        let config = config::get();
        config.complaints.iter().for_each(|complaint| warn!("{complaint}"));
        process::watch_for_forks();
        match signals::keep_from_compilers(|| diagnosis::examined(driver::adapters(config.selector.as_deref()))) {
            Ok(adapters) => {
                // Taken now, while the files on disk are the ones that were loaded.
                let toolchain = toolchain::identity();
                debug!("kernels are built with {toolchain}");
                adapters.into_iter().enumerate().map(|(index, adapter)| Device::new(index, adapter)).collect()
            }
            Err(reason) => {
                warn!("no device, so ggml runs without SYCL: {reason}");
                Vec::new()
            }
        }
    });
    &DEVICES
}

pub fn log_settings() {
    let config = config::get();
    info!("version {}, with these settings:", env!("CARGO_PKG_VERSION"));
    for settings in config.settings().chunks(4) {
        info!(" {}", settings.iter().map(|(name, value)| format!(" {name}={value}")).collect::<String>());
    }
    if !config.without_effect.is_empty() {
        info!("set, but without effect here: {}", config.without_effect.join(" "));
    }
}

pub fn log_device_table() {
    let row = |device: &Device| {
        let DeviceInfo { name, term, driver, kind, pci_address, memory, profile, .. } = device.info();
        let (kind, address) = (format!("{kind:?}").to_lowercase(), pci_address.clone().unwrap_or_default());
        let (cores, memory) = (profile.cores.to_string(), format!("{} MiB", memory >> 20));
        [format!("SYCL{}", device.index), term.clone(), name.clone(), kind, cores, memory, address, driver.clone()]
    };
    let heading = ["ID", "Selector", "Name", "Kind", "Cores", "Memory", "PCI address", "Driver"].map(String::from);
    let rows: Vec<_> = [heading].into_iter().chain(devices().iter().map(row)).collect();
    info!("found {} SYCL devices", devices().len());
    for row in &rows {
        let width = |column: usize| rows.iter().map(|row| row[column].len()).max().unwrap_or(0);
        let cells = row.iter().enumerate().map(|(column, text)| format!(" {text:<0$} |", width(column)));
        info!("|{}", cells.collect::<String>());
    }
}
