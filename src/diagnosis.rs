//! Says why a GPU is not used: in the host's log, and to the `ggml-sycl` command.

use crate::backend::{self, Device, OpenDevice};
use crate::config;
use crate::driver::{Adapter, DeviceProfile};
use crate::error::{Error, Result};
use crate::exec::matrix_check::Path;
use crate::ggml::{Host, Type};
use ggml_sycl_diagnosis::{DeviceReport, Report, Verdict, check_machine, overlooked_cards, unusable_driver};
use std::sync::OnceLock;
use tracing::warn;

const Q8_0: Type = Type(8);

static NO_DEVICE: OnceLock<String> = OnceLock::new();

/// Passes on what the drivers listed, unless it cannot work. An error gains the first broken link and its cure.
pub fn examined(listed: Result<Vec<Box<dyn Adapter>>>) -> Result<Vec<Box<dyn Adapter>>> {
    let reason = match listed {
        Ok(adapters) => match unusable_driver() {
            Some(finding) => finding.to_string(),
            None => {
                let addresses: Vec<_> = adapters.iter().map(|adapter| adapter.info().pci_address.as_deref()).collect();
                if config::get().selector.is_none() {
                    overlooked_cards(&addresses).iter().for_each(|finding| warn!("a card is left out: {finding}"));
                }
                return Ok(adapters);
            }
        },
        Err(error) => match check_machine(&[]).pop().filter(|last| last.verdict == Verdict::Broken) {
            Some(finding) => format!("{error}; {finding}"),
            None => error.to_string(),
        },
    };
    Err(Error::Invalid(NO_DEVICE.get_or_init(|| reason).clone()))
}

/// Works without a host, too. Opening the devices runs their self-checks.
pub fn report(open_devices: bool) -> String {
    let host = Host::get();
    Report {
        version: env!("CARGO_PKG_VERSION").into(),
        ggml: host.as_ref().ok().map(|host| host.version.clone()),
        refusal: host.err().map(|error| error.to_string()),
        complaints: config::get().complaints.clone(),
        devices: backend::devices().iter().map(|device| describe(device, open_devices)).collect(),
        no_device: NO_DEVICE.get().cloned(),
    }
    .to_json()
}

/// A host makes these checks at its first prompt. They are those of a quantized model.
fn check_matrix_units(device: &OpenDevice, profile: DeviceProfile) -> Result<()> {
    let product = |is_narrow| Path::Product { weights: Q8_0, is_narrow };
    let mut paths = vec![product(true), product(false)];
    if config::get().flash_attention {
        paths.push(Path::Attention);
    }
    // The inner error must not count as the device's failure.
    device.transfer(|memory| Ok(paths.iter().try_for_each(|path| path.check(&device.gpu, memory, profile))))?
}

fn describe(device: &Device, open: bool) -> DeviceReport {
    let (info, config) = (device.info(), config::get());
    let opened = open.then(|| device.open()).transpose();
    let matrix_units = info.profile.matrix_units.filter(|_| config.matrix_units);
    let matrix_failure = match (&opened, matrix_units) {
        (Ok(Some(opened)), Some(_)) => check_matrix_units(opened, info.profile).err(),
        _ => None,
    };
    let matrix_units =
        matrix_units.filter(|_| matrix_failure.is_none()).map(|units| format!("matrix units ({})", units.name));
    let switches = [
        (true, "integer dot product"),
        (config.reorder, "reordered weights"),
        (config.flash_attention, "flash attention"),
        (config.fusion, "fusion"),
        (config.replay, "replay"),
    ];
    let switched_on = switches.into_iter().filter_map(|(is_on, name)| is_on.then_some(name));
    DeviceReport {
        name: format!("SYCL{}", device.index),
        description: info.name.clone(),
        kind: format!("{:?}", info.kind).to_lowercase(),
        pci_address: info.pci_address.clone(),
        driver: info.driver.clone(),
        memory: info.memory,
        cores: info.profile.cores,
        fast_paths: matrix_units.into_iter().chain(switched_on.map(Into::into)).collect(),
        failure: opened.err().map(|error| error.to_string()),
        matrix_failure: matrix_failure.map(|error| error.to_string()),
    }
}
