//! The `ZE_SIM_*` environment variables, read once.

use std::env;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::Duration;

use level_zero_sys::{ZE_API_VERSION_1_15, ze_api_version_t};
use xxhash_rust::xxh3::xxh3_64;

use crate::chip::{CHIPS, Chip};
use crate::error::{Result, failure};
use crate::faults::{Quirk, Rule, WrongVariant};

pub struct Settings {
    /// One for each device, by driver handle.
    pub chips: Vec<Vec<&'static Chip>>,
    /// Replaces each chip's own size.
    pub memory: Option<u64>,
    /// What other processes hold of each device's memory.
    pub taken_memory: u64,
    pub failures: Vec<Rule>,
    pub quirks: Vec<Quirk>,
    /// Kernels whose launches are counted, and do nothing.
    pub wrong_kernels: Vec<String>,
    pub wrong_variants: Vec<WrongVariant>,
    /// Zero unless kernels compute wrongly. What a program has stored about one driver then does not hold for the other.
    pub build_number: u16,
    pub api_version: ze_api_version_t,
    /// How long a fence stays unsignaled after its submission.
    pub latency: Duration,
    pub cache: Option<PathBuf>,
    pub report: Option<PathBuf>,
    /// How often the report is rewritten while the program runs.
    pub report_period: Option<Duration>,
    pub trace: Option<PathBuf>,
}

impl Settings {
    pub fn get() -> Result<&'static Self> {
        static SETTINGS: OnceLock<Result<Settings>> = OnceLock::new();
        SETTINGS.get_or_init(Self::from_environment).as_ref().map_err(Clone::clone)
    }

    fn from_environment() -> Result<Self> {
        let user_cache = path("XDG_CACHE_HOME").or_else(|| Some(path("HOME")?.join(".cache")));
        Ok(Self {
            chips: text("ZE_SIM_CHIPS")
                .as_deref()
                .unwrap_or("bmg")
                .split('+')
                .map(|chips| chips.split(',').map(parse_chip).collect())
                .collect::<Result<_>>()?,
            memory: number("ZE_SIM_MEMORY_MIB")?.map(|mebibytes| mebibytes << 20),
            taken_memory: number("ZE_SIM_TAKEN_MIB")?.unwrap_or(0) << 20,
            failures: list("ZE_SIM_FAIL", Rule::parse)?,
            wrong_kernels: list("ZE_SIM_WRONG_KERNEL", |name| Ok(name.trim().to_owned()))?,
            wrong_variants: list("ZE_SIM_WRONG_VARIANT", WrongVariant::parse)?,
            build_number: build_number(),
            quirks: list("ZE_SIM_QUIRKS", Quirk::parse)?,
            api_version: text("ZE_SIM_API_VERSION").as_deref().map_or(Ok(ZE_API_VERSION_1_15), parse_api_version)?,
            latency: Duration::from_millis(number("ZE_SIM_LATENCY_MS")?.unwrap_or(0)),
            cache: path("ZE_SIM_CACHE").or_else(|| Some(user_cache?.join("ggml-sycl-lab/sim-cache"))),
            report: path("ZE_SIM_REPORT"),
            report_period: number("ZE_SIM_REPORT_EVERY_MS")?.map(Duration::from_millis),
            trace: path("ZE_SIM_TRACE"),
        })
    }
}

fn path(variable: &str) -> Option<PathBuf> {
    env::var_os(variable).filter(|value| !value.is_empty()).map(PathBuf::from)
}

fn text(variable: &str) -> Option<String> {
    path(variable).map(|value| value.to_string_lossy().into_owned())
}

fn build_number() -> u16 {
    let faults = ["ZE_SIM_WRONG_KERNEL", "ZE_SIM_WRONG_VARIANT", "ZE_SIM_MATRIX"].map(text);
    if faults.iter().all(Option::is_none) { 0 } else { xxh3_64(format!("{faults:?}").as_bytes()) as u16 | 1 }
}

fn parse_chip(key: &str) -> Result<&'static Chip> {
    CHIPS.iter().find(|chip| chip.key == key.trim()).ok_or_else(|| {
        let known = CHIPS.each_ref().map(|chip| chip.key).join(", ");
        failure!(ZE_RESULT_ERROR_UNINITIALIZED, "ZE_SIM_CHIPS names the unknown chip {key:?}; choose from {known}")
    })
}

fn number(variable: &str) -> Result<Option<u64>> {
    let Some(text) = text(variable) else { return Ok(None) };
    match text.parse() {
        Ok(number) => Ok(Some(number)),
        Err(_) => Err(failure!(ZE_RESULT_ERROR_UNINITIALIZED, "{variable} is {text:?}; write a whole number")),
    }
}

fn list<T>(variable: &str, parse: fn(&str) -> Result<T>) -> Result<Vec<T>> {
    text(variable).iter().flat_map(|items| items.split(',')).map(parse).collect()
}

fn parse_api_version(version: &str) -> Result<ze_api_version_t> {
    match version.strip_prefix("1.").map(str::parse::<u16>) {
        Some(Ok(minor)) => Ok(1 << 16 | u32::from(minor)),
        _ => Err(failure!(ZE_RESULT_ERROR_UNINITIALIZED, "ZE_SIM_API_VERSION is {version:?}; write it like 1.5")),
    }
}
