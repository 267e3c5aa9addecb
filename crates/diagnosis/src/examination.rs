//! What `ggml-sycl qualify` asks the library to do on a device, and its answers, as JSON.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Request {
    /// As in `SYCL0`.
    pub device: usize,
    pub task: Task,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Task {
    ListTrials {
        is_quick: bool,
    },
    /// Optional: a trial builds what it lacks.
    CompileTrials {
        names: Vec<String>,
    },
    Try {
        name: String,
    },
    MeasureBandwidth,
    MeasureMatmulRate,
    MeasureLaunchCosts,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Answer {
    Failed(String),
    Trials(Vec<String>),
    /// For each trial, the kernels that it will launch. One that crashes cannot tell them itself.
    Compiled(Vec<(String, Vec<String>)>),
    Tried(Trial),
    Bandwidth(Bandwidth),
    /// A multiply-add is two.
    OperationsPerSecond(f64),
    /// The barrier that the library uses comes first.
    LaunchCosts(Vec<LaunchCost>),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Trial {
    /// The names of those that it launched.
    pub kernels: Vec<String>,
    pub uses_matrix_units: bool,
    /// The first wrong value, in words.
    pub fault: Option<String>,
}

/// In bytes a second.
#[derive(Debug, Serialize, Deserialize)]
pub struct Bandwidth {
    /// Of F16 weights, in the matmul of one token.
    pub reading: f64,
    /// Read and written by the driver's copy.
    pub copying: f64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct LaunchCost {
    pub barrier: String,
    pub seconds: f64,
}

impl Request {
    pub fn from_json(text: &[u8]) -> Result<Self, String> {
        serde_json::from_slice(text).map_err(|error| format!("the request is not of this release: {error}"))
    }
}

impl Answer {
    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("strings and numbers serialize")
    }
}
