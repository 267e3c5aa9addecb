//! OpenCL programs and kernels.

use super::{Handle, failure, nvidia, ptx};
use crate::driver::toolchain::OPENCL_OPTIONS;
use crate::driver::{Argument, Code, DeviceSpan, Program};
use crate::error::{Error, Result};
use cl3::{kernel, program};
use parking_lot::Mutex;
use std::ffi::{CStr, CString, c_void};
use std::ptr;

/// Intel's CPU runtime has this builtin, but its own version makes a matmul five times slower.
const CPU_DOT_PRODUCT: &str = "
    int __attribute__((overloadable)) dot_4x8packed_ss_int(uint a, uint b) {
        int sum = 0;
        for (int up = 0; up < 32; up += 8) sum += ((int)(a << up) >> 24) * ((int)(b << up) >> 24);
        return sum;
    }";

/// Where and how programs are built. It owns the context.
pub struct Compiler {
    pub context: Handle,
    pub device: Handle,
    pub is_cpu: bool,
    pub is_nvidia: bool,
}

impl Drop for Compiler {
    fn drop(&mut self) {
        // SAFETY: we hold one reference, and the context's objects hold their own.
        unsafe { cl3::context::release_context(self.context.0) }.ok();
    }
}

pub struct OwnedProgram {
    handle: Handle,
}

impl OwnedProgram {
    pub fn binary(&self) -> Result<Vec<u8>> {
        let binaries = program::get_program_info(self.handle.0, program::CL_PROGRAM_BINARIES);
        Ok(binaries.map_err(failure("clGetProgramInfo"))?.to_vec_vec_uchar().concat())
    }
}

impl Drop for OwnedProgram {
    fn drop(&mut self) {
        // SAFETY: we hold one reference, and kernels hold their own.
        unsafe { program::release_program(self.handle.0) }.ok();
    }
}

impl Compiler {
    /// Every driver error counts as a build error here: nothing has run, so the device can still be used.
    pub fn build(&self, name: &str, code: Code) -> Result<ClProgram> {
        self.program_with_kernel(name, code).map_err(|error| match error {
            Error::Driver { .. } => Error::Build { kernel: name.into(), log: error.to_string() },
            other => other,
        })
    }

    fn program_with_kernel(&self, name: &str, code: Code) -> Result<ClProgram> {
        let program = if self.is_nvidia { nvidia::compile(self, name, code)? } else { self.compile(name, code)? };
        let name = CString::new(name).expect("kernel names are file names");
        let shared_kernel = Mutex::new(Kernel::new(&program, &name)?);
        Ok(ClProgram { shared_kernel, program, name, has_packed_parameters: self.is_nvidia })
    }

    pub fn compile(&self, name: &str, code: Code) -> Result<OwnedProgram> {
        let wants_dot_product = self.is_cpu && matches!(code, Code::SpirV { .. });
        let options = OPENCL_OPTIONS.for_code(&code);
        let mut program = self.create(code)?;
        if wants_dot_product {
            program = self.link(name, [program, self.create(Code::Source(CPU_DOT_PRODUCT))?])?;
        } else {
            program::build_program(program.handle.0, &[self.device.0], options, None, ptr::null_mut())
                .map_err(|status| self.build_failure(name, &program, status))?;
        }
        Ok(program)
    }

    fn create(&self, code: Code) -> Result<OwnedProgram> {
        let context = self.context.0;
        let created = match code {
            Code::SpirV { words, .. } => program::create_program_with_il(context, words),
            Code::Source(text) => program::create_program_with_source(context, &[text]),
            // SAFETY: the device belongs to the context.
            Code::Native(bytes) => unsafe { program::create_program_with_binary(context, &[self.device.0], &[bytes]) },
        };
        let program = OwnedProgram { handle: Handle(created.map_err(failure("clCreateProgram"))?) };
        if let Code::SpirV { constants, .. } = code {
            for (id, value) in constants {
                // SAFETY: the value is four bytes long, as is every constant.
                unsafe {
                    program::set_program_specialization_constant(program.handle.0, *id, 4, ptr::from_ref(value).cast())
                }
                .map_err(failure("clSetProgramSpecializationConstant"))?;
            }
        }
        Ok(program)
    }

    fn link(&self, name: &str, parts: [OwnedProgram; 2]) -> Result<OwnedProgram> {
        let devices = [self.device.0];
        for part in &parts {
            program::compile_program(part.handle.0, &devices, c"", &[], &[], None, ptr::null_mut())
                .map_err(|status| self.build_failure(name, part, status))?;
        }
        let handles = parts.each_ref().map(|part| part.handle.0);
        // SAFETY: both parts were compiled for this device of this context.
        let linked = unsafe { program::link_program(self.context.0, &devices, c"", &handles, None, ptr::null_mut()) };
        Ok(OwnedProgram { handle: Handle(linked.map_err(|status| self.build_failure(name, &parts[0], status))?) })
    }

    fn build_failure(&self, name: &str, program: &OwnedProgram, status: i32) -> Error {
        let log = program::get_program_build_info(program.handle.0, self.device.0, program::CL_PROGRAM_BUILD_LOG);
        let log = format!("{}\n{}", cl3::error_codes::error_text(status), log.map(String::from).unwrap_or_default());
        Error::Build { kernel: name.to_owned(), log }
    }
}

pub struct ClProgram {
    /// For launches that are not recorded.
    shared_kernel: Mutex<Kernel>,
    program: OwnedProgram,
    name: CString,
    has_packed_parameters: bool,
}

impl ClProgram {
    /// A kernel of its own, which keeps these arguments.
    pub fn new_kernel(&self, arguments: &[Argument]) -> Result<Kernel> {
        let mut kernel = Kernel::new(&self.program, &self.name)?;
        self.set_arguments(&mut kernel, arguments)?;
        Ok(kernel)
    }

    pub fn with_shared_kernel(&self, arguments: &[Argument], launch: impl FnOnce(&Kernel) -> Result<()>) -> Result<()> {
        let mut kernel = self.shared_kernel.lock();
        self.set_arguments(&mut kernel, arguments)?;
        launch(&kernel)
    }

    fn set_arguments(&self, kernel: &mut Kernel, arguments: &[Argument]) -> Result<()> {
        let packed;
        let arguments = if self.has_packed_parameters {
            packed = ptx::pack_arguments(arguments);
            &packed
        } else {
            arguments
        };
        for (index, argument) in (0..).zip(arguments) {
            match argument {
                Argument::Value(bytes) => kernel.set_value(index, bytes)?,
                Argument::Local(bytes) => kernel.set_local(index, *bytes)?,
                Argument::Pointer(Some(span)) => kernel.set_svm(index, *span)?,
                Argument::Pointer(None) => kernel.set_buffer(index, Handle(ptr::null_mut()))?,
            }
        }
        Ok(())
    }
}

impl Program for ClProgram {
    fn native_code(&self) -> Result<Vec<u8>> {
        self.program.binary()
    }
}

pub struct Kernel {
    handle: Handle,
}

impl Kernel {
    pub fn new(program: &OwnedProgram, name: &CStr) -> Result<Self> {
        let handle = kernel::create_kernel(program.handle.0, name).map_err(failure("clCreateKernel"))?;
        Ok(Self { handle: Handle(handle) })
    }

    pub fn handle(&self) -> *mut c_void {
        self.handle.0
    }

    pub fn set_buffer(&mut self, index: u32, buffer: Handle) -> Result<()> {
        self.set_value(index, &(buffer.0 as usize).to_ne_bytes())
    }

    pub fn set_value(&mut self, index: u32, bytes: &[u8]) -> Result<()> {
        // SAFETY: `&mut self` excludes other threads, and the call copies the bytes.
        unsafe { kernel::set_kernel_arg(self.handle.0, index, bytes.len(), bytes.as_ptr().cast()) }
            .map_err(failure("clSetKernelArg"))
    }

    fn set_local(&mut self, index: u32, bytes: u32) -> Result<()> {
        // SAFETY: `&mut self` excludes other threads, and an array in SLM has no value to read.
        unsafe { kernel::set_kernel_arg(self.handle.0, index, bytes as usize, ptr::null()) }
            .map_err(failure("clSetKernelArg"))
    }

    fn set_svm(&mut self, index: u32, span: DeviceSpan) -> Result<()> {
        // SAFETY: `&mut self` excludes other threads, and the span is SVM.
        unsafe { kernel::set_kernel_arg_svm_pointer(self.handle.0, index, span.address as _) }
            .map_err(failure("clSetKernelArgSVMPointer"))
    }
}

impl Drop for Kernel {
    fn drop(&mut self) {
        // SAFETY: we hold one reference, and queued launches hold their own.
        unsafe { kernel::release_kernel(self.handle.0) }.ok();
    }
}
