//! A Level Zero module with its one kernel.

use super::{Handle, context::Context};
use crate::driver::toolchain::LEVEL_ZERO_OPTIONS;
use crate::driver::{Code, Program};
use crate::error::{Error, Result};
use level_zero_sys::*;
use parking_lot::Mutex;
use std::ffi::{CString, c_void};
use std::ptr::{self, null, null_mut};
use std::sync::Arc;

pub struct Module {
    /// A launch sets the arguments and is appended under this lock; the list then has its own copy of them.
    pub kernel: Mutex<Handle<_ze_kernel_handle_t>>,
    module: Handle<_ze_module_handle_t>,
    _context: Arc<Context>,
}

impl Module {
    pub fn build(context: &Arc<Context>, name: &str, code: Code) -> Result<Self> {
        let flags = LEVEL_ZERO_OPTIONS.for_code(&code);
        let (format, bytes, constants) = match code {
            Code::SpirV { words, constants, .. } => (ZE_MODULE_FORMAT_IL_SPIRV, words, constants),
            Code::Native(bytes) => (ZE_MODULE_FORMAT_NATIVE, bytes, &[][..]),
            Code::Source(_) => unreachable!("Level Zero devices ask for SPIR-V"),
        };
        let ids: Vec<u32> = constants.iter().map(|(id, _)| *id).collect();
        // The specification has 32-bit values for 32-bit constants, but Intel's driver reads 64 bits of each.
        let padded: Vec<u64> = constants.iter().map(|(_, value)| u64::from(*value)).collect();
        let mut values: Vec<*const c_void> = padded.iter().map(|value| ptr::from_ref(value).cast()).collect();
        let specialization = ze_module_constants_t {
            numConstants: ids.len() as u32,
            pConstantIds: ids.as_ptr(),
            pConstantValues: values.as_mut_ptr(),
        };
        let description = ze_module_desc_t {
            stype: ZE_STRUCTURE_TYPE_MODULE_DESC,
            pNext: null(),
            format,
            inputSize: bytes.len(),
            pInputModule: bytes.as_ptr(),
            pBuildFlags: flags.as_ptr(),
            pConstants: if ids.is_empty() { null() } else { &specialization },
        };

        let mut log = BuildLog(null_mut());
        // SAFETY: the handles are live, and all that the description points to outlives the call.
        let module = Handle::create(|out| unsafe {
            ze!(zeModuleCreate(context.handle.0, context.device.handle.0, &description, out, &mut log.0))
        });
        let module = module.map_err(|error| match error {
            Error::Driver { .. } => Error::Build { kernel: name.into(), log: format!("{error}\n{}", log.text()) },
            other => other,
        })?;
        let built = Self { kernel: Mutex::new(Handle(null_mut())), module, _context: context.clone() };

        let name = CString::new(name).expect("kernel names are file names");
        let description =
            ze_kernel_desc_t { stype: ZE_STRUCTURE_TYPE_KERNEL_DESC, pKernelName: name.as_ptr(), ..Default::default() };
        // SAFETY: the module is live, and the name outlives the call.
        let kernel = Handle::create(|out| unsafe { ze!(zeKernelCreate(module.0, &description, out)) });
        // A builtin that the compiler lacks shows only here.
        *built.kernel.lock() = kernel.map_err(|error| match error {
            Error::Driver { .. } => Error::Build { kernel: name.to_string_lossy().into(), log: error.to_string() },
            other => other,
        })?;
        Ok(built)
    }
}

impl Program for Module {
    fn native_code(&self) -> Result<Vec<u8>> {
        let mut size = 0;
        // SAFETY: the first call gives the size, and the second has room for it.
        unsafe {
            ze!(zeModuleGetNativeBinary(self.module.0, &mut size, null_mut()))?;
            let mut bytes = vec![0; size];
            ze!(zeModuleGetNativeBinary(self.module.0, &mut size, bytes.as_mut_ptr()))?;
            Ok(bytes)
        }
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        let kernel = self.kernel.get_mut().0;
        // SAFETY: lists keep the modules that they launch alive, so none refers to this one.
        unsafe {
            if !kernel.is_null() {
                ze!(zeKernelDestroy(kernel)).ok();
            }
            ze!(zeModuleDestroy(self.module.0)).ok();
        }
    }
}

struct BuildLog(ze_module_build_log_handle_t);

impl BuildLog {
    fn text(&self) -> String {
        let (mut size, mut bytes) = (0, Vec::<u8>::new());
        // SAFETY: the first call gives the size, and the second has room for it.
        unsafe {
            if !self.0.is_null() && ze!(zeModuleBuildLogGetString(self.0, &mut size, null_mut())).is_ok() {
                bytes.resize(size, 0);
                ze!(zeModuleBuildLogGetString(self.0, &mut size, bytes.as_mut_ptr().cast())).ok();
            }
        }
        String::from_utf8_lossy(&bytes).trim_end_matches('\0').to_owned()
    }
}

impl Drop for BuildLog {
    fn drop(&mut self) {
        if !self.0.is_null() {
            // SAFETY: the log is ours.
            unsafe { ze!(zeModuleBuildLogDestroy(self.0)) }.ok();
        }
    }
}
