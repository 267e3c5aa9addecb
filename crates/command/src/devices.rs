//! `devices`.

use crate::library::{Library, ReportOptions};
use anyhow::{Result, bail};
use ggml_sycl_diagnosis::DeviceReport;
use std::process::ExitCode;

pub fn run(library: &Library, json: bool) -> Result<ExitCode> {
    let report = library.report(ReportOptions::default())?;
    report.complaints.iter().for_each(|complaint| eprintln!("ggml-sycl: {complaint}"));
    if json {
        println!("{}", serde_json::to_string_pretty(&report.devices)?);
    } else {
        report.devices.iter().for_each(print);
    }
    if let Some(reason) = report.no_device {
        bail!("there is no device: {reason}");
    }
    Ok(ExitCode::SUCCESS)
}

fn print(device: &DeviceReport) {
    let DeviceReport { name, description, kind, cores, driver, .. } = device;
    let address = device.pci_address.as_ref().map(|address| format!(", at {address}")).unwrap_or_default();
    println!("{name}: {description}");
    let free = device.free_memory.map(|bytes| format!(", {} MiB free", bytes >> 20)).unwrap_or_default();
    println!("  Hardware:   {kind}, {cores} cores{address}");
    println!("  Memory:     {} MiB{free}", device.memory >> 20);
    println!("  Driver:     {driver}");
    println!("  Fast paths: {}", device.fast_paths.join(", "));
}
