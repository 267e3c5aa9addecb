//! Intel's OpenCL CPU runtime, which builds and runs the kernels.
//!
//! Programs and kernels are shared between devices and never released. An application may therefore destroy its
//! modules from an exit handler, after the runtime has shut down.

mod cache;
mod compiler;
mod executor;

use std::ffi::c_void;
use std::sync::OnceLock;
use std::{fs, ptr};

use cl3::device::{CL_DEVICE_NAME, CL_DEVICE_TYPE_CPU, CL_DRIVER_VERSION, get_device_ids, get_device_info};
use cl3::error_codes::error_text;
use cl3::platform::{CL_PLATFORM_VENDOR, get_platform_ids, get_platform_info};
use cl3::types::{cl_device_id, cl_int};

pub use compiler::{CpuKernel, CpuProgram};
pub use executor::Executor;

use crate::error::{Error, Result, failure};

/// An OpenCL object that lives as long as the process.
#[derive(Clone, Copy)]
struct Object(*mut c_void);

// SAFETY: OpenCL is thread-safe but for setting a kernel's arguments, and only the one `Executor` does that.
unsafe impl Send for Object {}
// SAFETY: as above.
unsafe impl Sync for Object {}

struct Runtime {
    device: Object,
    context: Object,
    queue: Object,
    /// Differs between any two runtimes or CPUs that cannot share machine code.
    identity: String,
}

impl Runtime {
    /// Starts the runtime on first use, so that listing devices and copying memory do not need it.
    fn get() -> Result<&'static Self> {
        static RUNTIME: OnceLock<Result<Runtime>> = OnceLock::new();
        RUNTIME.get_or_init(Self::start).as_ref().map_err(Clone::clone)
    }

    fn start() -> Result<Self> {
        let device = find_device().ok_or_else(|| {
            failure!(
                ZE_RESULT_ERROR_DEPENDENCY_UNAVAILABLE,
                "libOpenCL.so.1 does not find Intel's OpenCL CPU runtime; check OCL_ICD_VENDORS and LD_LIBRARY_PATH"
            )
        })?;
        let context = cl3::context::create_context(&[device], ptr::null(), None, ptr::null_mut()).map_err(failed)?;
        // SAFETY: the context was made for this device, and the properties may be null.
        let queue = unsafe { cl3::command_queue::create_command_queue_with_properties(context, device, ptr::null()) }
            .map_err(failed)?;
        let describe = |property| get_device_info(device, property).map(String::from).map_err(failed);
        let identity = [describe(CL_DRIVER_VERSION)?, describe(CL_DEVICE_NAME)?, cpu_features()].join("\n");
        Ok(Self { device: Object(device), context: Object(context), queue: Object(queue), identity })
    }
}

fn find_device() -> Option<cl_device_id> {
    let is_intel = |platform| {
        get_platform_info(platform, CL_PLATFORM_VENDOR).is_ok_and(|name| String::from(name).contains("Intel"))
    };
    get_platform_ids()
        .ok()?
        .into_iter()
        .filter(|&platform| is_intel(platform))
        .find_map(|platform| get_device_ids(platform, CL_DEVICE_TYPE_CPU).ok()?.first().copied())
}

/// Virtual machines give unlike CPUs the same name, so the name alone does not identify one.
fn cpu_features() -> String {
    let description = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    description.lines().find(|line| line.starts_with("flags")).unwrap_or_default().to_owned()
}

fn failed(status: cl_int) -> Error {
    failure!(ZE_RESULT_ERROR_DEVICE_LOST, "the OpenCL CPU runtime returned {}", error_text(status))
}
