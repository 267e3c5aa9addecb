//! What the machine is, and whether each link from its GPU to the library holds.

use super::censor::Censor;
use super::report::Step;
use crate::doctor;
use crate::library::Library;
use ggml_sycl_diagnosis::{DeviceReport, Finding, Verdict};
use serde_json::{Map, Value, json};
use std::{env, fs, thread};

/// Of the variables that the library or its driver reads.
const PREFIXES: [&str; 5] = ["GGML_SYCL_", "GGML_OP_", "ONEAPI_DEVICE_", "ZE_", "ZES_"];

pub fn describe(library: &Library, scope: String, censor: &Censor) -> Map<String, Value> {
    let field = |file, name| {
        let text = fs::read_to_string(file).unwrap_or_default();
        let rest = text.lines().find_map(|line: &str| line.strip_prefix(name)).unwrap_or("unknown");
        rest.trim_matches(['\t', ' ', ':', '"']).to_owned()
    };
    let memory = field("/proc/meminfo", "MemTotal").trim_end_matches(" kB").parse().unwrap_or(0.0) / f64::from(1 << 20);
    let threads = thread::available_parallelism().map_or(1, usize::from);
    let settings = env::vars_os().map(|(name, value)| format!("{}={}", name.display(), value.display()));
    let mut variables: Vec<_> = settings.filter(|text| PREFIXES.iter().any(|start| text.starts_with(start))).collect();
    variables.sort();
    // The version alone does not tell two builds from a checkout apart.
    let checksum = xxhash_rust::xxh3::xxh3_64(&library.bytes().unwrap_or_default());
    let facts = [
        ("Library", format!("{}, checksum {checksum:016x}", env!("CARGO_PKG_VERSION"))),
        ("Scope", scope),
        ("System", field("/etc/os-release", "PRETTY_NAME=")),
        ("Kernel", censor.apply(&field("/proc/sys/kernel/osrelease", ""))),
        ("Processor", format!("{}, {threads} threads", field("/proc/cpuinfo", "model name"))),
        ("Memory", format!("{memory:.0} GiB")),
        ("Variables", if variables.is_empty() { "none".into() } else { censor.apply(&variables.join(" ")) }),
    ];
    facts.into_iter().map(|(name, text)| (name.into(), text.into())).collect()
}

/// Under xeshim, Intel's own driver names a GPU that is not there.
pub fn is_intel_gpu(device: &DeviceReport) -> bool {
    device.description.contains("Intel") && device.kind != "cpu" && env::var_os("XESHIM_DEVICE").is_none()
}

/// Gives the devices that the library lists.
pub fn self_checks(step: &mut Step, library: &Library, censor: &Censor) -> Vec<DeviceReport> {
    let (findings, mut devices) = doctor::without_hosts(library);
    let mut links = Vec::new();
    for Finding { link, verdict, detail, cure } in findings {
        let [detail, cure] = [detail, cure.unwrap_or_default()].map(|text| censor.apply(&text));
        if verdict == Verdict::Broken {
            step.fail(format!("{detail}; {cure}"));
        }
        links.push(vec![json!(link), json!(verdict), detail.into(), cure.into()]);
    }
    step.add_table(&["Link", "Verdict", "Detail", "Cure"], links);

    let mut rows = Vec::new();
    for device in &mut devices {
        for failure in [&mut device.failure, &mut device.matrix_failure].into_iter().flatten() {
            *failure = censor.apply(failure);
        }
        let DeviceReport { name, description, kind, cores, driver, .. } = &*device;
        // The library would go on without them.
        if let Some(failure) = &device.matrix_failure {
            step.fail(format!("the matrix units of {name} compute wrongly: {failure}"));
        }
        let (memory, free) = (device.memory >> 20, device.free_memory.unwrap_or(0) >> 20);
        let hardware = format!("{kind}, {cores} cores, {memory} MiB, {free} MiB free");
        rows.push([name, description, &hardware, driver, &device.fast_paths.join(", ")].map(|text| json!(text)).into());
    }
    if !rows.is_empty() {
        step.add_table(&["Device", "Name", "Hardware", "Driver", "Fast paths"], rows);
    }
    devices
}
