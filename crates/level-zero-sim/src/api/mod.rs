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
mod sysman;
mod tables;
mod virtual_memory;

use level_zero_sys::*;

use crate::error::{Error, Result};
use crate::faults::{self, Fault};
use crate::report::{REPORT, Total, print_line};

/// Counts a call, runs it unless it is to fail, and turns an error into a line on stderr and a result code.
fn call(function: &'static str, body: impl FnOnce() -> Result) -> ze_result_t {
    let occurrence = REPORT.lock().count_call(function);
    let fault = faults::inject(function, occurrence);
    REPORT.lock().add(Total::Faults, fault.is_some().into());
    if faults::is_lost()
        && let Ok(mut driver) = lifetime::driver()
    {
        driver.abandon_work();
    }
    // A release takes effect even when it is made to fail. The program cannot retry it, and would be blamed for a leak.
    let releases = ["Destroy", "Free", "Unmap"].iter().any(|verb| function.ends_with(verb));
    let is_query = ["zeInit", "zeDriver", "zeDevice", "zes"].iter().any(|family| function.starts_with(family));
    let forced = match fault {
        Some(Fault::OutOfMemory) if function == "zeMemAllocHost" => Some(ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY),
        Some(Fault::OutOfMemory) => Some(ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY),
        Some(Fault::Unsupported) => Some(ZE_RESULT_ERROR_UNSUPPORTED_FEATURE),
        Some(Fault::Lost) => Some(ZE_RESULT_ERROR_DEVICE_LOST),
        Some(Fault::Hang | Fault::Reset) | None => {
            (faults::is_lost() && !releases && !is_query).then_some(ZE_RESULT_ERROR_DEVICE_LOST)
        }
    };
    match if forced.is_none() || releases { body() } else { Ok(()) } {
        Ok(()) => forced.unwrap_or(ZE_RESULT_SUCCESS),
        Err(Error::NotReady) => ZE_RESULT_NOT_READY,
        Err(Error::Refused(code)) => code,
        Err(Error::Failure(code, reason)) => {
            print_line(&format!("error: {function}: {reason}"));
            code
        }
        Err(Error::Violation(code, reason)) => {
            REPORT.lock().add(Total::Violations, 1);
            print_line(&format!("violation: {function}: {reason}"));
            code
        }
    }
}
