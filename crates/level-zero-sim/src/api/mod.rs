//! The C entry points.
//!
//! Each has the safety contract that the specification gives it: a pointer that is not null must be valid for what its
//! parameter describes. Handles are only looked up, so any value is safe. A panic aborts the process, as befits a fault
//! in a test instrument.

mod claim;
#[allow(non_camel_case_types, non_snake_case)]
mod ddi;
mod device;
mod driver;
mod fence;
mod kernel;
mod lifetime;
mod list;
mod memory;
mod module;
mod pointers;
mod queue;
mod tables;

use level_zero_sys::{ZE_RESULT_NOT_READY, ZE_RESULT_SUCCESS, ze_result_t};

use crate::error::{Error, Result};
use crate::report::{REPORT, print_line};

/// Counts a call, runs it, and turns an error into a line on stderr and a result code.
fn call(function: &'static str, body: impl FnOnce() -> Result) -> ze_result_t {
    REPORT.lock().count_call(function);
    match body() {
        Ok(()) => ZE_RESULT_SUCCESS,
        Err(Error::NotReady) => ZE_RESULT_NOT_READY,
        Err(Error::Failure(code, reason)) => {
            print_line(&format!("error: {function}: {reason}"));
            code
        }
        Err(Error::Violation(code, reason)) => {
            REPORT.lock().count_violation();
            print_line(&format!("violation: {function}: {reason}"));
            code
        }
    }
}
