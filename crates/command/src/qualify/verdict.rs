//! The few lines in which `qualify` ends.

use super::machine::is_intel_gpu;
use super::report::{Report, State};

/// Empty until `Cargo.toml` names one.
const REPOSITORY: &str = env!("CARGO_PKG_REPOSITORY");

pub fn lines(report: &Report) -> Vec<String> {
    let mut lines = vec![match report.outcome {
        State::Passed => "Verdict: right. Every check that ran has passed.".to_owned(),
        State::Failed => "Verdict: FAILED.".into(),
        State::Unfinished | State::LeftOut => "Verdict: none, since the run did not finish.".into(),
    }];
    for device in &report.devices {
        let caveat = if is_intel_gpu(device) { "" } else { ", a stand-in which is no Intel GPU" };
        lines.push(format!("{} is {}{caveat}. Driver: {}.", device.name, device.description, device.driver));
    }

    let steps = |state| report.steps.iter().filter(move |step| step.outcome == state);
    for step in steps(State::Failed) {
        lines.push(format!("FAILED: {}: {}.", step.title, step.cause.as_deref().unwrap_or_default()));
    }
    lines.extend(steps(State::Unfinished).map(|step| format!("Did not finish: {}.", step.title)));
    lines.extend(report.steps.iter().flat_map(|step| step.findings.clone()));
    for step in steps(State::LeftOut) {
        lines.push(format!("Left out: {}: {}.", step.title, step.cause.as_deref().unwrap_or_default()));
    }
    lines
}

pub fn where_to_send() -> String {
    match REPOSITORY {
        "" => "Nothing was sent. Read them, and then please pass them on to this project.".into(),
        address => format!("Nothing was sent. Read them, and then please attach them to an issue at {address}."),
    }
}
