//! Runs `ctest/outputs.c`, and compares the vectors that it prints.

use super::assert_wholly_on_the_device;
use harness::{DEBIAN, Outcome, Run, c_program, on};

pub type Vectors = Vec<Vec<f64>>;

pub struct Outputs {
    program: String,
}

pub fn vectors(outcome: &Outcome) -> Vectors {
    outcome.stdout.lines().map(|line| line.split(' ').map(|value| value.parse().unwrap()).collect()).collect()
}

impl Outputs {
    pub fn build() -> Self {
        Self { program: c_program("outputs", DEBIAN, &["-Wno-deprecated-declarations", "-lmtmd"]) }
    }

    pub fn on_the_cpu(&self, arguments: &[&str]) -> Vectors {
        vectors(&on("host", DEBIAN).with([&self.program]).with(arguments).succeeds())
    }

    /// Also asserts that no node was declined, and that these kernels ran.
    pub fn on_the_device(&self, arguments: &[&str], kernels: &[&str]) -> (Vectors, Outcome) {
        let outcome = on("sim:bmg", DEBIAN).with(["GGML_SYCL_DEBUG=1", &self.program]).with(arguments).succeeds();
        assert_wholly_on_the_device(&outcome, kernels);
        (vectors(&outcome), outcome)
    }
}

pub fn dot(a: &[f64], b: &[f64]) -> f64 {
    assert_eq!(a.len(), b.len());
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// Each vector's normalized mean squared error, as `test-backend-ops` measures it.
pub fn errors(ours: &Vectors, reference: &Vectors) -> Vec<f64> {
    assert!(!reference.is_empty() && ours.len() == reference.len());
    ours.iter().zip(reference).map(|(a, b)| (dot(a, a) - 2.0 * dot(a, b)) / dot(b, b) + 1.0).collect()
}

pub fn assert_agree(what: &str, ours: &Vectors, reference: &Vectors, tolerance: f64) {
    let errors = errors(ours, reference);
    println!("{what}: the largest error is {:.1e}", errors.iter().copied().fold(0.0, f64::max));
    assert!(errors.iter().all(|error| *error < tolerance), "{what}: {errors:?}");
}
