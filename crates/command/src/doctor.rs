//! `doctor`: the machine's links from `ggml-sycl-diagnosis`, then those that need the library or an application.

use crate::app::{self, App, Evidence};
use crate::isolate::isolated;
use crate::library::{Library, ReportOptions};
use anyhow::Result;
use ggml_sycl_diagnosis::{DeviceReport, Fault, Finding, Link, Report, Verdict, check_machine};
use serde::Serialize;
use std::env;
use std::path::Path;
use std::process::ExitCode;

/// The variables that hide devices.
const FILTERS: [&str; 2] = ["ONEAPI_DEVICE_SELECTOR", "ZE_AFFINITY_MASK"];
const ANOTHER_DRIVER: &str = "try another release of Intel's driver, or ONEAPI_DEVICE_SELECTOR=opencl:gpu";

#[derive(Default, Serialize)]
struct Diagnosis {
    healthy: bool,
    findings: Vec<Finding>,
    devices: Vec<DeviceReport>,
}

fn ok(link: Link, detail: String) -> Finding {
    Finding::new(link, Ok(detail), false)
}

fn warning(link: Link, cause: impl Into<String>, cure: impl Into<String>) -> Finding {
    Finding::new(link, Err(Fault::new(cause, cure)), false)
}

fn broken(link: Link, cause: impl Into<String>, cure: impl Into<String>) -> Finding {
    Finding::new(link, Err(Fault::new(cause, cure)), true)
}

fn is_broken(finding: &Finding) -> bool {
    finding.verdict == Verdict::Broken
}

pub fn run(library: Result<Library>, path: Option<&Path>, json: bool) -> Result<ExitCode> {
    let mut diagnosis = Diagnosis::default();
    diagnosis.healthy =
        diagnosis.check_links(library, |library, has_device| check_apps(library, path, has_device)).is_some();
    if json {
        println!("{}", serde_json::to_string_pretty(&diagnosis)?);
    } else {
        diagnosis.print();
    }
    Ok(if diagnosis.healthy { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// The findings on every link but the host, and the devices.
pub fn without_hosts(library: &Library) -> (Vec<Finding>, Vec<DeviceReport>) {
    let mut diagnosis = Diagnosis::default();
    diagnosis.check_links(Ok(library.clone()), |_, _| Vec::new());
    (diagnosis.findings, diagnosis.devices)
}

impl Diagnosis {
    /// `None` if a link is broken, so that `?` stops the checks there.
    fn add(&mut self, findings: impl IntoIterator<Item = Finding>) -> Option<()> {
        self.findings.extend(findings);
        (!self.findings.iter().any(is_broken)).then_some(())
    }

    /// Checks the links in order. `None` if one is broken. `check_hosts` is told whether there is a device.
    fn check_links(
        &mut self,
        library: Result<Library>,
        check_hosts: impl FnOnce(&Library, bool) -> Vec<Finding>,
    ) -> Option<()> {
        let ask = |options| library.as_ref().ok().and_then(|library| library.report(options).ok());
        // What the library lists comes first, since a listed device outweighs any sign of trouble.
        let chosen = ask(ReportOptions::default()).filter(|report| !report.devices.is_empty());
        let is_filtered_out = chosen.is_none();
        let usable =
            chosen.or_else(|| ask(ReportOptions { unset: &FILTERS, ..ReportOptions::default() })).unwrap_or_default();
        let listed: Vec<_> = usable.devices.iter().map(|device| device.pci_address.as_deref()).collect();
        self.add(isolated(|| Ok(check_machine(&listed))).unwrap_or_else(|error| {
            vec![broken(Link::Driver, format!("loading the driver {error:#}"), ANOTHER_DRIVER)]
        }))?;

        let library = match library {
            Ok(library) => library,
            Err(error) => return self.add([broken(Link::App, format!("{error:#}"), "pass --library FILE")]),
        };
        if let Some(reason) = &usable.no_device {
            let cure = "install a newer release of Intel's driver; GPUs before the 11th generation need its legacy one";
            return self.add([broken(Link::Driver, format!("the driver lists no GPU: {reason}"), cure)]);
        }
        let report = match library.report(ReportOptions { self_check: true, ..ReportOptions::default() }) {
            Ok(report) => report,
            Err(error) => {
                return self.add([broken(Link::SelfCheck, format!("starting the GPU: {error:#}"), ANOTHER_DRIVER)]);
            }
        };
        // These three do not depend on each other.
        self.findings.extend(check_hosts(&library, !is_filtered_out));
        self.findings.extend(check_flags(&report));
        self.devices = report.devices;
        self.add(self.devices.iter().map(self_check).collect::<Vec<_>>())
    }

    fn print(&self) {
        for Finding { link, verdict, detail, cure } in &self.findings {
            let verdict = match verdict {
                Verdict::Ok => "ok",
                Verdict::Warning => "warning",
                Verdict::Broken => "BROKEN",
            };
            println!("{verdict:8}{link:15}{detail}");
            if let Some(cure) = cure {
                println!("{:23}Cure: {cure}", "");
            }
        }
        match self.findings.iter().find(|finding| is_broken(finding)) {
            Some(first) => println!("\nThe first broken link: {}.", first.link),
            None if self.findings.iter().any(|finding| finding.verdict == Verdict::Warning) => {
                println!("\nNo link is broken, but see the warnings.");
            }
            None => println!("\nNo link is broken."),
        }
    }
}

/// Of several applications, one that works is enough.
fn check_apps(library: &Library, path: Option<&Path>, has_device: bool) -> Vec<Finding> {
    let mut findings: Vec<_> = match app::find(path) {
        Ok(apps) => apps.iter().map(|app| check_app(app, library, has_device)).collect(),
        Err(error) => {
            let fault = Fault::new(format!("{error:#}"), "ggml-sycl doctor PROGRAM");
            return vec![Finding::new(Link::App, Err(fault), path.is_some())];
        }
    };
    if !findings.iter().all(is_broken) {
        for finding in findings.iter_mut().filter(|finding| is_broken(finding)) {
            finding.verdict = Verdict::Warning;
        }
    }
    findings
}

fn check_app(app: &App, library: &Library, has_device: bool) -> Finding {
    let install = format!("ggml-sycl install {}", app.program.display());
    let version = match app.check_ggml(library) {
        Ok(version) => version,
        Err(error) => return broken(Link::App, format!("{app}: {error:#}"), "use a host that this library fits"),
    };
    let listing = match app.listing() {
        Ok(listing) => listing,
        Err(error) => {
            // Upstream's library does not load without oneAPI.
            let is_upstreams = app.has_another_library(library).unwrap_or(true) || app.lacks_linked_library();
            let cure = if is_upstreams { install } else { "reinstall the host, or use its usual environment".into() };
            return broken(Link::App, format!("{app} does not start: {error:#}"), cure);
        }
    };
    if listing.evidence == Evidence::NeverScans {
        broken(Link::App, format!("{app} never looks for plug-ins"), app.run_advice())
    } else if listing.sycl0().is_none() && (has_device || !app.has_target()) {
        broken(Link::App, format!("{app} does not list SYCL0"), install)
    } else if app.has_another_library(library).unwrap_or(true) {
        warning(Link::App, format!("{} is upstream's library, or another release", app.target().display()), install)
    } else if let Some(Fault { cause, cure, .. }) = app.why_sycl0_is_skipped(&listing).filter(|_| has_device) {
        warning(Link::App, format!("{app} {cause}"), cure)
    } else {
        ok(Link::App, format!("{app}, with ggml {version}"))
    }
}

fn check_flags(report: &Report) -> Vec<Finding> {
    let mut findings: Vec<_> =
        report.complaints.iter().map(|complaint| warning(Link::Flags, complaint, "correct it, or unset it")).collect();
    if report.devices.is_empty() {
        let (names, settings): (Vec<_>, Vec<_>) =
            FILTERS.iter().filter_map(|&name| Some((name, format!("{name}={}", env::var(name).ok()?)))).unzip();
        let cause = format!("{} leaves no device", settings.join(" with "));
        findings.push(broken(Link::Flags, cause, format!("unset {}", names.join(" "))));
    }
    if findings.is_empty() {
        findings.push(ok(Link::Flags, "all understood".into()));
    }
    findings
}

fn self_check(DeviceReport { name, description, failure, matrix_failure, .. }: &DeviceReport) -> Finding {
    match (failure, matrix_failure) {
        (Some(failure), _) => broken(Link::SelfCheck, format!("{name}, {description}: {failure}"), ANOTHER_DRIVER),
        (None, Some(failure)) => {
            let cause = format!("{name}, {description}: the matrix units stay off, so prompts are slower: {failure}");
            warning(Link::SelfCheck, cause, ANOTHER_DRIVER)
        }
        (None, None) => ok(Link::SelfCheck, format!("{name}, {description}")),
    }
}
