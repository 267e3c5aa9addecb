//! What a module offers to the application and asks of a chip.

use std::collections::BTreeMap;
use std::sync::Arc;

use level_zero_sys::ZE_RESULT_ERROR_MODULE_BUILD_FAILURE;

use crate::chip::Chip;
use crate::error::{Error, Result, require};

pub struct Interface {
    /// The major version in the high half, the minor one in the low half.
    pub spirv_version: u32,
    pub uses_fp64: bool,
    pub has_inline_assembly: bool,
    /// Mangled names.
    pub imports: Vec<String>,
    /// The size in bytes of each specialization constant, by id.
    pub constant_sizes: BTreeMap<u32, usize>,
    pub kernels: Vec<Arc<Signature>>,
}

pub struct Signature {
    pub name: Arc<str>,
    pub parameters: Vec<Parameter>,
    pub required_group_size: Option<[u32; 3]>,
    pub required_sub_group_size: Option<u32>,
    /// Bytes of local variables, here and in every function that it calls.
    pub local_memory: usize,
}

#[derive(Clone, Copy)]
pub enum Parameter {
    /// To global or constant memory.
    Pointer,
    /// Of so many bytes.
    Value(usize),
    /// Local memory whose size the application sets.
    Local,
}

impl Interface {
    /// Rejects a module that the chip's compiler could not build.
    pub fn check(&self, chip: &Chip, max_spirv_version: u32) -> Result {
        require!(
            self.spirv_version <= max_spirv_version,
            ZE_RESULT_ERROR_MODULE_BUILD_FAILURE,
            "the module is SPIR-V 1.{}, and the driver stops at 1.{}",
            self.spirv_version & 0xffff,
            max_spirv_version & 0xffff
        );
        require!(
            chip.has_fp64 || !self.uses_fp64,
            ZE_RESULT_ERROR_MODULE_BUILD_FAILURE,
            "the module uses 64-bit floats, which {} lacks",
            chip.key
        );
        for kernel in &self.kernels {
            if let Some(size) = kernel.required_sub_group_size {
                require!(
                    chip.sub_group_sizes.contains(&size),
                    ZE_RESULT_ERROR_MODULE_BUILD_FAILURE,
                    "{} requires sub-groups of {size}, and {} has {:?}",
                    kernel.name,
                    chip.key,
                    chip.sub_group_sizes
                );
            }
        }
        self.check_builtins(chip)?;
        // Intel's compiler would take it, but the CPU runtime cannot.
        if self.has_inline_assembly { Err(Error::Refused(ZE_RESULT_ERROR_MODULE_BUILD_FAILURE)) } else { Ok(()) }
    }
}
