//! Turns SPIR-V into programs and kernels of the CPU runtime.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString};
use std::ptr::null_mut;
use std::sync::OnceLock;

use cl3::error_codes::error_text;
use cl3::program::{self, CL_PROGRAM_BINARIES, CL_PROGRAM_BUILD_LOG};
use cl3::types::{cl_int, cl_program};
use parking_lot::Mutex;
use xxhash_rust::xxh3::xxh3_128;

use super::{Object, Runtime, cache, failed};
use crate::error::{Error, Result, failure};
use crate::module::{Interface, Source, without_unrolling};
use crate::report::print_line;
use crate::settings::Settings;

const BUILTINS: &str = include_str!("builtins.cl");
const MATRIX_BUILTINS: &str = include_str!("matrix.cl");
/// The mangled names that [`BUILTINS`] defines.
const BUILTIN_NAMES: [&str; 1] = ["_Z20dot_4x8packed_ss_intjj"];

#[derive(Clone, Copy)]
pub struct CpuProgram {
    key: u128,
    program: Object,
}

#[derive(Clone, Copy)]
pub struct CpuKernel(pub(super) Object);

impl CpuProgram {
    /// Takes the program from this process, from the disk cache or from the compiler, whichever has it first.
    pub fn build(source: &Source, interface: &Interface) -> Result<Self> {
        static PROGRAMS: Mutex<BTreeMap<u128, Object>> = Mutex::new(BTreeMap::new());

        let runtime = Runtime::get()?;
        let mut builtins = BUILTINS.to_owned();
        if interface.needs_matrix_emulation() {
            builtins += &matrix_source()?;
        }
        let inputs = (&runtime.identity, builtins, &source.spirv, &source.constants);
        let key = xxh3_128(&borsh::to_vec(&inputs).expect("modules are under 4 GiB"));
        if let Some(&program) = PROGRAMS.lock().get(&key) {
            return Ok(Self { key, program });
        }
        let program = Object(runtime.load_or_compile(key, source, interface)?);
        Ok(Self { key, program: *PROGRAMS.lock().entry(key).or_insert(program) })
    }

    pub fn kernel(self, name: &CStr) -> Result<CpuKernel> {
        static KERNELS: Mutex<BTreeMap<(u128, CString), CpuKernel>> = Mutex::new(BTreeMap::new());

        let mut kernels = KERNELS.lock();
        let key = (self.key, name.to_owned());
        if let Some(&kernel) = kernels.get(&key) {
            return Ok(kernel);
        }
        let kernel = CpuKernel(Object(cl3::kernel::create_kernel(self.program.0, name).map_err(failed)?));
        kernels.insert(key, kernel);
        Ok(kernel)
    }
}

fn matrix_source() -> Result<String> {
    let fault = match std::env::var("ZE_SIM_MATRIX").unwrap_or_default().as_str() {
        "" => 0,
        "wrong" => 1,
        "none" => 2,
        other => {
            return Err(failure!(ZE_RESULT_ERROR_UNINITIALIZED, "ZE_SIM_MATRIX is {other:?}; write wrong or none"));
        }
    };
    Ok(format!("#define MATRIX_FAULT {fault}\n{MATRIX_BUILTINS}"))
}

impl Runtime {
    fn load_or_compile(&self, key: u128, source: &Source, interface: &Interface) -> Result<cl_program> {
        let Some(folder) = &Settings::get()?.cache else { return self.compile(source, interface) };
        if let Some(program) = cache::load(folder, key).and_then(|binary| self.load(&binary).ok()) {
            return Ok(program);
        }
        let program = self.compile(source, interface)?;
        let binaries: Vec<Vec<u8>> = program::get_program_info(program, CL_PROGRAM_BINARIES).map_err(failed)?.into();
        if let Err(error) = cache::store(folder, key, &binaries[0]) {
            print_line(&format!("warning: cannot cache a module in {}: {error}", folder.display()));
        }
        Ok(program)
    }

    fn load(&self, binary: &[u8]) -> Result<cl_program> {
        // SAFETY: the context was made for this device.
        let program = unsafe { program::create_program_with_binary(self.context.0, &[self.device.0], &[binary]) };
        self.build_executable(program.map_err(failed)?)
    }

    fn compile(&self, source: &Source, interface: &Interface) -> Result<cl_program> {
        let spirv = if interface.needs_matrix_emulation() { &without_unrolling(&source.spirv) } else { &source.spirv };
        let program = program::create_program_with_il(self.context.0, spirv).map_err(failed)?;
        for (&id, value) in &source.constants {
            // SAFETY: the pointer and the size describe `value`.
            unsafe { program::set_program_specialization_constant(program, id, value.len(), value.as_ptr().cast()) }
                .map_err(failed)?;
        }
        if !interface.needs_matrix_emulation()
            && !interface.imports.iter().any(|name| BUILTIN_NAMES.contains(&name.as_str()))
        {
            return self.build_executable(program);
        }
        static PLAIN: OnceLock<Result<Object>> = OnceLock::new();
        static MATRIX: OnceLock<Result<Object>> = OnceLock::new();
        let mut objects = vec![self.build_object(program)?, self.builtins(&PLAIN, BUILTINS)?];
        if interface.needs_matrix_emulation() {
            objects.push(self.builtins(&MATRIX, &matrix_source()?)?);
        }
        // SAFETY: the objects were compiled in this context, for this device.
        let linked =
            unsafe { program::link_program(self.context.0, &[self.device.0], c"", &objects, None, null_mut()) };
        linked.map_err(|status| {
            let (status, imports) = (error_text(status), interface.imports.join(", "));
            failure!(ZE_RESULT_ERROR_MODULE_BUILD_FAILURE, "{status} for a module that imports {imports}")
        })
    }

    fn builtins(&self, kept: &OnceLock<Result<Object>>, text: &str) -> Result<cl_program> {
        let compiled = kept.get_or_init(|| {
            let program = program::create_program_with_source(self.context.0, &[text]).map_err(failed)?;
            self.build_object(program).map(Object)
        });
        Ok(compiled.clone()?.0)
    }

    fn build_executable(&self, program: cl_program) -> Result<cl_program> {
        program::build_program(program, &[self.device.0], c"", None, null_mut())
            .map_err(|status| self.build_failure(program, status))?;
        Ok(program)
    }

    fn build_object(&self, program: cl_program) -> Result<cl_program> {
        program::compile_program(program, &[self.device.0], c"-cl-std=CL2.0", &[], &[], None, null_mut())
            .map_err(|status| self.build_failure(program, status))?;
        Ok(program)
    }

    fn build_failure(&self, program: cl_program, status: cl_int) -> Error {
        let log = program::get_program_build_info(program, self.device.0, CL_PROGRAM_BUILD_LOG).map(String::from);
        failure!(ZE_RESULT_ERROR_MODULE_BUILD_FAILURE, "{}: {}", error_text(status), log.unwrap_or_default().trim())
    }
}
