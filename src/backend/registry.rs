//! The devices of this process, listed once.

use super::Device;
use crate::driver::{Adapter, DeviceInfo, signals, toolchain};
use crate::error::{Error, Result};
use crate::{config, driver, process};
use ggml_sycl_diagnosis::{Verdict, check_machine, overlooked_cards, unusable_driver};
use std::sync::LazyLock;
use tracing::{debug, info, warn};

static DEVICES: LazyLock<Result<Vec<Device>>> = LazyLock::new(|| {
    for complaint in &config::get().complaints {
        warn!("{complaint}");
    }
    process::watch_for_forks();
    let adapters = signals::keep_from_compilers(usable_adapters)
        .inspect_err(|reason| warn!("no device, so ggml runs without SYCL: {reason}"))?;
    // Taken now, while the files on disk are the ones that were loaded.
    let toolchain = toolchain::identity();
    debug!("kernels are built with {toolchain}");
    Ok(adapters.into_iter().enumerate().map(|(index, adapter)| Device::new(index, adapter)).collect())
});

pub fn devices() -> &'static [Device] {
    DEVICES.as_deref().unwrap_or_default()
}

/// Nothing if there are devices.
pub fn why_no_device() -> Option<&'static Error> {
    DEVICES.as_ref().err()
}

/// What the drivers list, unless it cannot work. An error names the first fault of this machine, and its cure.
fn usable_adapters() -> Result<Vec<Box<dyn Adapter>>> {
    let selector = config::get().selector.as_deref();
    let adapters = driver::adapters(selector).map_err(|error| match check_machine(&[]).last() {
        Some(finding) if finding.verdict == Verdict::Broken => Error::Invalid(format!("{error}; {finding}")),
        _ => error,
    })?;
    if let Some(finding) = unusable_driver() {
        return Err(Error::Invalid(finding.to_string()));
    }
    if selector.is_none() {
        let addresses: Vec<_> = adapters.iter().map(|adapter| adapter.info().pci_address.as_deref()).collect();
        for finding in overlooked_cards(&addresses) {
            warn!("a card is left out: {finding}");
        }
    }
    Ok(adapters)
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
        let DeviceInfo { name, term, kind, pci_address, memory, profile, .. } = device.info();
        let (kind, address) = (format!("{kind:?}").to_lowercase(), pci_address.clone().unwrap_or_default());
        let (cores, memory) = (profile.cores.to_string(), format!("{} MiB", memory >> 20));
        let (free, driver) = (format!("{} MiB", device.free_memory() >> 20), device.adapter().driver_in_words());
        [format!("SYCL{}", device.index), term.clone(), name.clone(), kind, cores, memory, free, address, driver]
    };
    let heading =
        ["ID", "Selector", "Name", "Kind", "Cores", "Memory", "Free", "PCI address", "Driver"].map(String::from);
    let rows: Vec<_> = [heading].into_iter().chain(devices().iter().map(row)).collect();
    info!("found {} SYCL devices", devices().len());
    for row in &rows {
        let width = |column: usize| rows.iter().map(|row| row[column].len()).max().unwrap_or(0);
        let cells = row.iter().enumerate().map(|(column, text)| format!(" {text:<0$} |", width(column)));
        info!("|{}", cells.collect::<String>());
    }
    for device in devices() {
        debug!("SYCL{} has the profile of this architecture: {}", device.index, device.info().profile.architecture);
    }
}
