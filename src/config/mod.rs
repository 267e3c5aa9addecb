//! Every environment variable, read once. The tables here also write those of `docs/flags.md`.

pub mod preload;
mod reader;
#[cfg(test)]
mod tests;
mod value;

use reader::{Reader, Spelling::*};
use std::{env, path::PathBuf, sync::LazyLock};
use value::{Level, TraceFile, Value};

macro_rules! variables {
    ($(#[doc = $meaning:literal] $field:ident: $kind:ty = $default:expr, $name:literal $(, $other:expr)*;)*) => {
        #[derive(Debug)]
        pub struct Config {
            $(#[doc = $meaning] pub $field: $kind,)*
            /// What was wrong with the environment, to be logged once ggml's log is available.
            pub complaints: Vec<String>,
            /// The variables that are set and have no effect.
            pub without_effect: Vec<&'static str>,
        }

        impl Config {
            fn read(environment: impl IntoIterator<Item = (String, String)>) -> Self {
                let mut reader = Reader::new(environment);
                Self {
                    $($field: reader.value(&[Same($name) $(, $other)*]).unwrap_or($default),)*
                    without_effect: reader.accept(WITHOUT_EFFECT.iter().flat_map(|(names, _)| names.split(' '))),
                    complaints: reader.finish(),
                }
            }

            /// Each variable with the value in force.
            pub fn settings(&self) -> Vec<(&'static str, String)> {
                vec![$(($name, self.$field.show())),*]
            }
        }

        #[cfg(test)]
        const MEANINGS: &[(&str, &[reader::Spelling])] = &[$(($meaning, &[$($other),*])),*];
    };
}

variables! {
    /// The devices to use, such as `level_zero:0` or `opencl:cpu`. Unset, all Level Zero GPUs.
    selector: Option<String> = None, "ONEAPI_DEVICE_SELECTOR";
    /// Log each op, buffer function, kernel launch and layout change, and why a node was declined.
    debug: bool = false, "GGML_SYCL_DEBUG";
    /// Refuse a device that computes a small test wrongly. Prove each variant of matmuls, attention and reordering once.
    self_check: bool = true, "GGML_SYCL_SELF_CHECK";
    /// Reorder quantized weights for faster matmuls.
    reorder: bool = true, "GGML_SYCL_ENABLE_OPT", Opposite("GGML_SYCL_DISABLE_OPT");
    /// Record a graph that repeats, and replay it.
    replay: bool = true, "GGML_SYCL_ENABLE_GRAPH", Opposite("GGML_SYCL_DISABLE_GRAPH");
    /// Compute several nodes in one launch where that is possible.
    fusion: bool = true, "GGML_SYCL_ENABLE_FUSION";
    /// While the device is idle, compile the kernels for a model's other batch sizes and depths.
    precompile: bool = true, "GGML_SYCL_PRECOMPILE";
    /// Time the ways to run each matmul that the model uses, and store the fastest for later runs.
    tune: bool = false, "GGML_SYCL_TUNE";
    /// Run prefill on the matrix units. With 0, it uses the integer dot product.
    matrix_units: bool = true, "GGML_SYCL_ENABLE_XMX";
    /// Offer flash attention.
    flash_attention: bool = true, "GGML_SYCL_ENABLE_FLASH_ATTN";
    /// The smallest batch for which an op on weights in system memory moves to the device.
    offload_min_batch: u64 = 32, "GGML_OP_OFFLOAD_MIN_BATCH";
    /// Keep scratch in one range of virtual memory. With 0, it is made of ordinary allocations.
    virtual_memory: bool = true, "GGML_SYCL_ENABLE_VMM";
    /// On a discrete GPU, refuse more memory than is free or our own use leaves, rather than spill to system memory.
    check_free_memory: bool = true, "GGML_SYCL_BMG_VRAM_CHECK";
    /// Pin the `SYCL_Host` buffers. With 0 they are ordinary memory.
    pin_host_buffers: bool = true, "GGML_SYCL_ENABLE_HOST_PINNED_MEM", Opposite("GGML_SYCL_NO_PINNED");
    /// Pin no `SYCL_Host` buffer of more than 2 GiB.
    small_pinned_buffers: bool = false, "GGML_SYCL_HOST_PINNED_MEM_2G";
    /// How many pinned pieces of 8 MiB an upload may have under way. With 0, copies block and pin nothing.
    staging_slots: u64 = 4, "GGML_SYCL_UPLOAD_STAGING_SLOTS";
    /// On an integrated GPU, compute on the mapped model file instead of a copy. Such weights are not reordered.
    map_weights: bool = false, "GGML_SYCL_MAP_WEIGHTS";
    /// Copies between discrete GPUs: 0 or 1 go direct once test copies have arrived intact, 2 always through the CPU.
    peer_copies: Level<2> = Level(0), "GGML_SYCL_DEV2DEV_MEMCPY";
    /// Log memory: 1 as its use grows, and the peaks when a device is closed; 2 also each allocation and release.
    memory_trace: Level<2> = Level(0), "GGML_SYCL_MEMTRACE";
    /// The growth in MiB between two lines of that log.
    memory_trace_step: u64 = 64, "GGML_SYCL_MEMTRACE_STEP";
    /// Time every kernel, print a table at exit, and write a trace to this file, or with 1 to `ggml-sycl-trace.json`.
    profile: TraceFile = TraceFile(None), "GGML_SYCL_PROFILE";
    /// The seconds that a GPU may go without finishing anything before it counts as lost. 0 waits for ever.
    timeout: u64 = 600, "GGML_SYCL_TIMEOUT";
    /// End the process with status 75 when a device fails. With 0, its reads give NaN and its graphs fail.
    exit_on_device_loss: bool = true, "GGML_SYCL_EXIT_ON_DEVICE_LOSS";
    /// The driver's switch for its older way to tell free memory. The library works with either way.
    legacy_sysman: bool = false, "ZES_ENABLE_SYSMAN";
    /// Where compiled kernels and tuning results are kept, in a folder `ggml-sycl`.
    sycl_cache_dir: Option<PathBuf> = None, "SYCL_CACHE_DIR";
    /// The same, where `SYCL_CACHE_DIR` is unset. Without either, `~/.cache`.
    xdg_cache_home: Option<PathBuf> = None, "XDG_CACHE_HOME";
}

/// The other variables of upstream's backend, and why they change nothing here.
const WITHOUT_EFFECT: &[(&str, &str)] = &[
    (
        "GGML_SYCL_ENABLE_DNN GGML_SYCL_DISABLE_DNN GGML_SYCL_FA_ONEDNN GGML_SYCL_FA_ONEDNN_MAX_KV \
         GGML_SYCL_ENABLE_MKL_FA GGML_SYCL_MKL_FA_Q_TILE GGML_SYCL_MKL_FA_DEBUG GGML_SYCL_MKL_FA_DIAG",
        "There is no oneDNN and no oneMKL.",
    ),
    (
        "GGML_SYCL_USE_LEVEL_ZERO_API GGML_SYCL_ENABLE_LEVEL_ZERO GGML_SYCL_GET_MEM_API GGML_SYCL_USE_ASYNC_MEM_OP \
         GGML_SYCL_USM_SYSTEM",
        "There is no SYCL runtime to allocate through or to ask instead.",
    ),
    (
        "GGML_SYCL_PRIORITIZE_DMMV GGML_SYCL_MMVQ_WIDE GGML_SYCL_ENABLE_ESIMD GGML_SYCL_ENABLE_XMX_ESIMD \
         GGML_SYCL_XMX_MAX_COLS GGML_SYCL_XMX_GLU_MAX_COLS GGML_SYCL_XMX_GATHER_TYPES GGML_SYCL_XMX_GATHER_SHAPES \
         GGML_SYCL_MMID_ESIMD GGML_SYCL_MMID_SCHED GGML_SYCL_DYNAMIC_PRECISION GGML_SYCL_DYNAMIC_REQUIRED_PRECISION \
         GGML_SYCL_FA_DPAS GGML_SYCL_SPARSE_FA GGML_SYCL_SPARSE_FA_DEBUG GGML_SYCL_SPARSE_FA_MARGIN \
         GGML_SYCL_DEV_DEBUG",
        "They choose between upstream's kernels, or log from inside them.",
    ),
    ("GGML_SYCL_GRAPH_EVICTION_TIMEOUT", "Recorded graphs are limited in number and size, not in age."),
    (
        "GGML_SYCL_DEVICE GGML_SYCL_F16 GGML_SYCL_GRAPH GGML_SYCL_DNN GGML_SYCL_DEVICE_ARCH GGML_SYCL_TARGET \
         GGML_SYCL_HOST_MEM_FALLBACK GGML_SYCL_SUPPORT_LEVEL_ZERO GGML_SYCL_SUPPORT_LEVEL_ZERO_API",
        "Upstream does not read them either: they are build options, or were withdrawn.",
    ),
];

impl Config {
    pub fn cache_folder(&self) -> Option<PathBuf> {
        let chosen = self.sycl_cache_dir.clone().or_else(|| self.xdg_cache_home.clone());
        Some(chosen.or_else(|| Some(env::home_dir()?.join(".cache")))?.join("ggml-sycl"))
    }
}

pub fn get() -> &'static Config {
    static CONFIG: LazyLock<Config> = LazyLock::new(|| {
        Config::read(env::vars_os().map(|(name, value)| (name.display().to_string(), value.display().to_string())))
    });
    &CONFIG
}
