//! What the `ggml-sycl` command asks for: a report on ggml and the devices, and trials and measurements on a device.

use crate::backend::{self, Device, OpenDevice};
use crate::config;
use crate::driver::DeviceProfile;
use crate::error::{Error, Result, catching};
use crate::exec::trial::{Bench, cases};
use crate::ggml::Ggml;
use ggml_sycl_diagnosis::{Answer, DeviceReport, LaunchCost, Report, Request, Task};
use parking_lot::Mutex;
use std::sync::Arc;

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

/// The device's profile, less what the flags turn off.
fn profile_of(device: &Device) -> DeviceProfile {
    let profile = device.info().profile;
    DeviceProfile { matrix_units: profile.matrix_units.filter(|_| config::get().matrix_units), ..profile }
}

fn on_bench<T>(opened: &OpenDevice, device: DeviceProfile, work: impl FnOnce(&mut Bench) -> Result<T>) -> Result<T> {
    // An error of `transfer` puts the device out of use, so one that spares it goes inside `Ok`.
    opened.transfer(|memory| match work(&mut Bench { gpu: &opened.gpu, memory, device }) {
        Err(error) if !error.spares_device() => Err(error),
        outcome => Ok(outcome),
    })?
}

fn check_matrix_units(bench: &mut Bench) -> Result<()> {
    for case in cases::on_matrix_units() {
        let trial = bench.try_case(&case)?;
        if let Some(fault) = trial.fault.filter(|_| trial.uses_matrix_units) {
            return Err(Error::Invalid(fault));
        }
    }
    Ok(())
}

fn describe(device: &Device, open: bool) -> DeviceReport {
    let (info, profile, config) = (device.info(), profile_of(device), config::get());
    let free_memory = device.free_memory();
    let (mut failure, mut matrix_failure) = (None, None);
    if open {
        match device.open() {
            Ok(_) if profile.matrix_units.is_none() => {}
            Ok(opened) => matrix_failure = on_bench(&opened, profile, check_matrix_units).err(),
            Err(error) => failure = Some(error),
        }
    }

    let mut fast_paths = Vec::new();
    if let (Some(units), None) = (profile.matrix_units, &matrix_failure) {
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
        driver: device.adapter().driver_in_words(),
        memory: info.memory,
        free_memory: Some(free_memory),
        cores: profile.cores,
        profile: format!("{profile:?}"),
        fast_paths,
        failure: failure.map(|error| error.to_string()),
        matrix_failure: matrix_failure.map(|error| error.to_string()),
    }
}

/// Takes a [`Request`], and gives an [`Answer`].
pub fn examine(request: &[u8]) -> String {
    let answer = catching(|| answer(Request::from_json(request).map_err(Error::Invalid)?));
    answer.unwrap_or_else(|error| Answer::Failed(error.to_string())).to_json()
}

fn answer(Request { device: index, task }: Request) -> Result<Answer> {
    /// The device of the last request stays open, so that the next one finds its kernels built.
    static LAST_USED: Mutex<Option<Arc<OpenDevice>>> = Mutex::new(None);
    let device = backend::devices().get(index).ok_or_else(|| Error::Invalid(format!("there is no SYCL{index}")))?;
    let opened = LAST_USED.lock().insert(device.open()?).clone();
    let (profile, room) = (profile_of(device), (device.free_memory() / 2).min(device.advised_buffer_size()));
    match task {
        Task::ListTrials { is_quick } => {
            Ok(Answer::Trials(cases::all(is_quick).into_iter().map(|case| case.name).collect()))
        }
        Task::CompileTrials { names } => {
            let cases: Vec<_> = cases::all(false).into_iter().filter(|case| names.contains(&case.name)).collect();
            on_bench(&opened, profile, |bench| bench.compile(&cases)).map(Answer::Compiled)
        }
        Task::Try { name } => {
            let case = cases::all(false).into_iter().find(|case| case.name == name);
            let case = case.ok_or_else(|| Error::Invalid(format!("there is no trial of {name}")))?;
            on_bench(&opened, profile, |bench| bench.try_case(&case)).map(Answer::Tried)
        }
        Task::MeasureBandwidth => on_bench(&opened, profile, |bench| bench.bandwidth(room)).map(Answer::Bandwidth),
        Task::MeasureMatmulRate => {
            on_bench(&opened, profile, |bench| bench.matmul_rate()).map(Answer::OperationsPerSecond)
        }
        Task::MeasureLaunchCosts => {
            let mut costs = vec![launch_cost(device)?];
            if let Some(adapter) = device.adapter().with_other_barrier() {
                costs.push(launch_cost(&Device::new(index, adapter))?);
            }
            Ok(Answer::LaunchCosts(costs))
        }
    }
}

fn launch_cost(device: &Device) -> Result<LaunchCost> {
    let seconds = on_bench(&*device.open()?, profile_of(device), |bench| bench.launch_cost())?;
    Ok(LaunchCost { barrier: device.adapter().barrier().into(), seconds })
}
