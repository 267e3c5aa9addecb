//! What the library tells the `ggml-sycl` command, as JSON. The two may be of different releases, so fields are only
//! ever added.

use serde::{Deserialize, Serialize};

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Report {
    pub version: String,
    /// The version of the ggml in the process, if the library supports it.
    pub ggml: Option<String>,
    /// Why the library does not support that ggml.
    pub refusal: Option<String>,
    /// Variables whose values were ignored.
    pub complaints: Vec<String>,
    pub devices: Vec<DeviceReport>,
    /// Why there is no device.
    pub no_device: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct DeviceReport {
    pub name: String,
    pub description: String,
    pub kind: String,
    pub pci_address: Option<String>,
    pub driver: String,
    pub memory: u64,
    pub free_memory: Option<u64>,
    pub cores: u64,
    /// The numbers by which kernels and tiles are chosen, for the developers to read.
    pub profile: String,
    pub fast_paths: Vec<String>,
    /// Why it could not be opened, if that was asked for.
    pub failure: Option<String>,
    /// Why its matrix units will not be used, if it was opened.
    pub matrix_failure: Option<String>,
}

impl Report {
    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("strings and numbers serialize")
    }
}
