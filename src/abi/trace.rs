//! The lines of `GGML_SYCL_DEBUG` that upstream has too, in its form, so that people's searches still find them.

use super::vtables::{GraphPtr, TensorPtr};
use crate::ggml::Ggml;
use crate::ggml::log::VERBATIM;
use crate::ggml::raw::TensorHead;
use crate::memory::Rows;
use tracing::debug;

/// Takes what follows `ggml_backend_sycl_`. The arguments are evaluated only if the line is wanted.
macro_rules! call {
    ($($line:tt)+) => {
        tracing::debug!(target: $crate::ggml::log::VERBATIM, "[SYCL] call ggml_backend_sycl_{}", format_args!($($line)+))
    };
}
pub(crate) use call;

/// # Safety
/// `tensor` must be null or live.
pub unsafe fn describe(tensor: TensorPtr) -> String {
    let Some(ggml) = Ggml::get().ok().filter(|_| !tensor.is_null()) else { return "nullptr".into() };
    // SAFETY: the caller's promise.
    let (name, tensor) = unsafe { (ggml.name(tensor), ggml.tensor(tensor)) };
    let strided = if tensor.is_contiguous() { "" } else { ";strided" };
    let permuted = if tensor.strides.is_sorted() { "" } else { ";permuted" };
    format!("'{name}':type={};ne={:?};nb={:?}{strided}{permuted}", tensor.kind.name(), tensor.shape, tensor.strides)
}

/// # Safety
/// `tensor` must be live.
pub unsafe fn transfer(function: &str, suffix: &str, tensor: TensorPtr, offset: usize, rows: Rows) {
    let Rows { size, count, device_stride, host_stride, .. } = rows;
    // SAFETY: the caller's promise.
    let tensor = || unsafe { describe(tensor) };
    match count {
        1 => call!("{function}{suffix}: tensor={} size={size} offset={offset}", tensor()),
        _ => call!(
            "{function}_2d{suffix}: tensor={} size={size} offset={offset} n_copies={count} \
             stride_tensor={device_stride} stride_data={host_stride}",
            tensor()
        ),
    }
}

/// A graph is queued as a whole, so all its calls come first, and then all its `done` lines.
///
/// # Safety
/// `graph` must be live.
pub unsafe fn ops(ggml: &Ggml, graph: GraphPtr, are_done: bool) {
    // SAFETY: the caller's promise covers the nodes and their sources.
    unsafe {
        for (tensor, op) in ggml.ops(graph) {
            let function = format!("[SYCL][OP] call ggml_sycl_{}", op.to_ascii_lowercase());
            if are_done {
                debug!(target: VERBATIM, "{function} done");
                continue;
            }
            let mut sources = String::new();
            for (index, source) in (*tensor.cast::<TensorHead>()).src.into_iter().enumerate() {
                if !source.is_null() {
                    sources += &format!("\tsrc{index}={}", describe(source));
                }
            }
            debug!(target: VERBATIM, "{function}: dst={}{sources}", describe(tensor));
        }
    }
}
