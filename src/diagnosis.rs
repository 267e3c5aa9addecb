//! The report on ggml and the devices that the `ggml-sycl` command asks for.

use crate::backend::{self, Device, OpenDevice};
use crate::config;
use crate::driver::DeviceProfile;
use crate::error::Result;
use crate::exec::matrix_check::Path;
use crate::ggml::{Ggml, Type};
use ggml_sycl_diagnosis::{DeviceReport, Report};

const Q8_0: Type = Type(8);

/// Works in a process without ggml, too. Opening the devices runs their self-checks.
pub fn report(open_devices: bool) -> String {
    let ggml = Ggml::get();
    Report {
        version: env!("CARGO_PKG_VERSION").into(),
        ggml: ggml.as_ref().ok().map(|ggml| ggml.version.clone()),
        refusal: ggml.err().map(|error| error.to_string()),
        complaints: config::get().complaints.clone(),
        devices: backend::devices().iter().map(|device| describe(device, open_devices)).collect(),
        no_device: backend::why_no_device().map(ToString::to_string),
    }
    .to_json()
}

/// These are the ways that a quantized model takes.
fn check_matrix_units(device: &OpenDevice, profile: DeviceProfile) -> Result<()> {
    let mul_mat = |is_narrow| Path::MulMat { weights: Q8_0, is_narrow };
    let mut paths = vec![mul_mat(true), mul_mat(false)];
    if config::get().flash_attention {
        paths.push(Path::Attention);
    }
    // A failed check goes inside `Ok`, since an error of `transfer` would put the whole device out of use.
    device.transfer(|memory| Ok(paths.iter().try_for_each(|path| path.check(&device.gpu, memory, profile))))?
}

fn describe(device: &Device, open: bool) -> DeviceReport {
    let (info, config) = (device.info(), config::get());
    let matrix_units = info.profile.matrix_units.filter(|_| config.matrix_units);
    let (mut failure, mut matrix_failure) = (None, None);
    if open {
        match device.open() {
            Ok(opened) if matrix_units.is_some() => matrix_failure = check_matrix_units(&opened, info.profile).err(),
            Ok(_) => {}
            Err(error) => failure = Some(error),
        }
    }

    let mut fast_paths = Vec::new();
    if let (Some(units), None) = (matrix_units, &matrix_failure) {
        fast_paths.push(format!("matrix units ({})", units.name));
    }
    let switches = [
        (true, "integer dot product"),
        (config.reorder, "reordered weights"),
        (config.flash_attention, "flash attention"),
        (config.fusion, "fusion"),
        (config.replay, "replay"),
    ];
    for (is_on, name) in switches {
        if is_on {
            fast_paths.push(name.into());
        }
    }
    DeviceReport {
        name: format!("SYCL{}", device.index),
        description: info.name.clone(),
        kind: format!("{:?}", info.kind).to_lowercase(),
        pci_address: info.pci_address.clone(),
        driver: info.driver.clone(),
        memory: info.memory,
        cores: info.profile.cores,
        fast_paths,
        failure: failure.map(|error| error.to_string()),
        matrix_failure: matrix_failure.map(|error| error.to_string()),
    }
}
