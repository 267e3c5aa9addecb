//! `GGML_SYCL_PROFILE`: every launch's time on the device, as a trace in Chrome's format and as a table at exit.

use crate::driver::{DeviceSpan, Gpu, Launch};
use crate::error::Result;
use crate::ggml::{Node, Tensor};
use crate::kernels::Call;
use crate::{config, process};
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::{cmp::Reverse, ops::Range, path::Path, sync::LazyLock, time::Instant};
use tracing::warn;

/// What is known of a launch before it runs.
pub struct Label {
    kernel: String,
    variant: String,
    bytes: u64,
}

#[derive(Default)]
struct Total {
    calls: u64,
    nanoseconds: u64,
    bytes: u64,
}

struct Profile {
    path: &'static Path,
    trace: io::Result<BufWriter<File>>,
    start: Instant,
    /// By device and kernel.
    totals: BTreeMap<(usize, String), Total>,
}

static PROFILE: LazyLock<Option<Mutex<Profile>>> = LazyLock::new(|| {
    let path = config::get().profile.0.as_deref()?;
    let trace = File::create(path).map(BufWriter::new).and_then(|mut file| {
        write!(file, r#"[{{"ph":"M","name":"process_name","pid":0,"args":{{"name":"ggml-sycl"}}}}"#).map(|()| file)
    });
    if let Err(error) = &trace {
        warn!("GGML_SYCL_PROFILE: cannot write {path:?}: {error}");
    }
    process::at_exit(finish);
    Some(Mutex::new(Profile { path, trace, start: Instant::now(), totals: BTreeMap::new() }))
});

/// A tensor of which a node touches only the rows or matrices that ids pick, and the most bytes that those have.
fn picked_from(node: &Node) -> Option<(Tensor, u64)> {
    let first = node.source(0)?;
    match node.op {
        "GET_ROWS" => Some((first, node.result.rows() * first.row_bytes())),
        "SET_ROWS" => Some((node.result, first.rows() * node.result.row_bytes())),
        "MUL_MAT_ID" => Some((first, node.result.rows() * first.shape[1] * first.row_bytes())),
        _ => None,
    }
}

/// Nothing unless a profile is wanted. A launch counts as moving each byte of its arguments once.
pub fn labels(graph: &[Node], calls: &[Call]) -> Option<Vec<Label>> {
    PROFILE.as_ref()?;
    let picked: BTreeMap<_, _> = graph.iter().filter_map(picked_from).map(|pair| (pair.0.location, pair)).collect();
    let moved = |span: DeviceSpan| match picked.get(&span.range().start) {
        Some((tensor, bytes)) if tensor.range() == span.range() => span.size().min(*bytes),
        _ => span.size(),
    };
    let label = |call: &Call| Label {
        kernel: call.variant.module_name(),
        variant: call.variant.to_string(),
        bytes: call.spans().map(moved).sum(),
    };
    Some(calls.iter().map(label).collect())
}

/// Waits for the launches.
pub fn run(gpu: &Gpu, launches: &[Launch], labels: &[Label]) -> Result<()> {
    let Some(profile) = PROFILE.as_ref().filter(|_| !launches.is_empty()) else { return Ok(()) };
    let begun = profile.lock().start.elapsed().as_nanos() as u64;
    let (device, times) = (gpu.index(), gpu.time(launches)?);
    let Profile { trace, totals, .. } = &mut *profile.lock();
    for (Label { kernel, variant, bytes }, Range { start, end }) in labels.iter().zip(times) {
        let (total, nanoseconds) = (totals.entry((device, kernel.clone())).or_default(), end.saturating_sub(start));
        *total =
            Total { calls: total.calls + 1, nanoseconds: total.nanoseconds + nanoseconds, bytes: total.bytes + bytes };
        // The names are our own, and need no escaping.
        let [start, length] = [begun.saturating_add(start), nanoseconds].map(|time| time as f64 / 1e3);
        let event = format!(
            r#"{{"ph":"X","name":"{kernel}","pid":0,"tid":{device},"ts":{start},"dur":{length},"args":{{"variant":"{variant}","bytes":{bytes}}}}}"#
        );
        if let Ok(Err(error)) = trace.as_mut().map(|file| write!(file, ",\n{event}")) {
            *trace = Err(error);
        }
    }
    Ok(())
}

extern "C" fn finish() {
    let Some(profile) = PROFILE.as_ref().filter(|_| !process::is_forked()) else { return };
    let Profile { path, trace, totals, .. } = &mut *profile.lock();
    let mut rows: Vec<_> = totals.iter().collect();
    rows.sort_by_key(|((device, _), total)| (*device, Reverse(total.nanoseconds)));
    let all: u64 = rows.iter().map(|(_, total)| total.nanoseconds).sum();

    let mut text = String::from("ggml-sycl: time on the device\n");
    text += "| Device | Kernel                         |     Calls |          ms |  Share | µs a call |    GB/s |\n";
    text += "|--------|--------------------------------|-----------|-------------|--------|-----------|---------|\n";
    for ((device, kernel), Total { calls, nanoseconds, bytes }) in rows {
        let time = *nanoseconds as f64;
        let (share, each) = (100.0 * time / all.max(1) as f64, time / 1e3 / *calls as f64);
        let (milliseconds, bandwidth) = (time / 1e6, *bytes as f64 / time.max(1.0));
        text += &format!(
            "| SYCL{device:<2} | {kernel:<30} | {calls:>9} | {milliseconds:>11.3} | {share:>5.1}% | {each:>9.1} | {bandwidth:>7.2} |\n"
        );
    }
    let closed = trace.as_mut().map_err(|error| error.to_string());
    text += &match closed.and_then(|file| writeln!(file, "]").and_then(|()| file.flush()).map_err(|e| e.to_string())) {
        Ok(()) => format!("ggml-sycl: the trace, which Perfetto opens, is {path:?}\n"),
        Err(error) => format!("ggml-sycl: cannot write {path:?}: {error}\n"),
    };
    process::print(&text);
}
