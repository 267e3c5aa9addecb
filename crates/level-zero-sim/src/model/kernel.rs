//! Kernels, their arguments, and the checks on a launch.

use std::ffi::CStr;
use std::sync::Arc;

use super::{Driver, Id, Owner};
use crate::command::{Argument, Launch};
use crate::cpu::CpuKernel;
use crate::error::{Error, Result, require, violation};
use crate::module::{LARGE_BUFFERS_FLAG, Parameter, Signature};

pub struct Kernel {
    pub module: Id,
    pub signature: Arc<Signature>,
    owner: Owner,
    large_buffers: bool,
    code: CpuKernel,
    bindings: Vec<Option<Binding>>,
    group_size: Option<[u32; 3]>,
}

#[derive(Clone)]
struct Binding {
    argument: Argument,
    /// What a pointer points into.
    allocation: Option<Id>,
}

/// What `zeKernelSetArgumentValue` was given.
#[derive(Clone, Copy)]
pub enum ArgumentValue<'a> {
    Bytes(&'a [u8]),
    Null { size: usize },
}

impl Driver {
    pub fn create_kernel(&mut self, module_id: Id, name: &CStr) -> Result<Id> {
        let module = self.modules.get(module_id)?;
        let signature = (module.interface.kernels.iter().find(|kernel| kernel.name.as_bytes() == name.to_bytes()))
            .ok_or_else(|| violation!(ZE_RESULT_ERROR_INVALID_KERNEL_NAME, "the module has no kernel {name:?}"))?;
        Ok(self.kernels.insert(Kernel {
            module: module_id,
            signature: Arc::clone(signature),
            owner: module.owner,
            large_buffers: module.source.large_buffers,
            code: module.program.kernel(name)?,
            bindings: vec![None; signature.parameters.len()],
            group_size: None,
        }))
    }

    pub fn destroy_kernel(&mut self, id: Id) -> Result {
        self.require_idle(id, &self.kernels.get(id)?.signature.name)?;
        self.kernels.remove(id).map(drop)
    }

    pub fn set_group_size(&mut self, id: Id, size: [u32; 3]) -> Result {
        let kernel = self.kernels.get_mut(id)?;
        let (name, chip) = (&kernel.signature.name, kernel.owner.device.chip);
        require!(
            (1..=chip.max_group_size).contains(&size.into_iter().fold(1, u32::saturating_mul)),
            ZE_RESULT_ERROR_INVALID_GROUP_SIZE_DIMENSION,
            "{name} is given work-groups of {size:?}, and {} allows 1 to {} items",
            chip.key,
            chip.max_group_size
        );
        let required = kernel.signature.required_group_size.unwrap_or(size);
        require!(
            size == required,
            ZE_RESULT_ERROR_INVALID_GROUP_SIZE_DIMENSION,
            "{name} is given work-groups of {size:?}, but requires {required:?}"
        );
        kernel.group_size = Some(size);
        Ok(())
    }

    pub fn set_argument(&mut self, id: Id, index: usize, value: ArgumentValue) -> Result {
        let kernel = self.kernels.get(id)?;
        let binding = self.bind(kernel, index, value).map_err(|error| match error {
            Error::Violation(code, reason) => {
                Error::Violation(code, format!("argument {index} of {}: {reason}", kernel.signature.name))
            }
            other => other,
        })?;
        self.kernels.get_mut(id)?.bindings[index] = Some(binding);
        Ok(())
    }

    fn bind(&self, kernel: &Kernel, index: usize, value: ArgumentValue) -> Result<Binding> {
        let parameters = &kernel.signature.parameters;
        let parameter = *parameters.get(index).ok_or_else(|| {
            violation!(ZE_RESULT_ERROR_INVALID_KERNEL_ARGUMENT_INDEX, "there are only {} arguments", parameters.len())
        })?;
        check_size(parameter, value)?;
        let argument = match (parameter, value) {
            (Parameter::Pointer, ArgumentValue::Bytes(bytes)) => {
                match usize::from_ne_bytes(bytes.try_into().expect("the size was checked")) {
                    0 => Argument::Pointer(0),
                    address => return self.bind_pointer(kernel, address),
                }
            }
            (Parameter::Pointer, ArgumentValue::Null { .. }) => Argument::Pointer(0),
            (Parameter::Value(_), ArgumentValue::Bytes(bytes)) => Argument::Value(bytes.into()),
            (Parameter::Value(_), ArgumentValue::Null { .. }) => {
                return Err(violation!(ZE_RESULT_ERROR_INVALID_NULL_POINTER, "the value is missing"));
            }
            (Parameter::Local, ArgumentValue::Null { size }) => Argument::Local(size),
            (Parameter::Local, ArgumentValue::Bytes(_)) => {
                return Err(violation!(ZE_RESULT_ERROR_INVALID_ARGUMENT, "local memory takes a size and no value"));
            }
        };
        Ok(Binding { argument, allocation: None })
    }

    fn bind_pointer(&self, kernel: &Kernel, address: usize) -> Result<Binding> {
        let (id, location) = self.translate(kernel.owner, address, 1)?;
        let allocation = self.allocations.get(id)?;
        require!(
            kernel.large_buffers || allocation.size <= 1 << 32,
            ZE_RESULT_ERROR_UNSUPPORTED_SIZE,
            "{allocation} needs a module built with {LARGE_BUFFERS_FLAG}"
        );
        // Intel's driver makes only the mapping at the pointer resident, and the kernel may read on.
        let mut later = self.mappings_from(allocation).skip(1);
        require!(
            later.all(|mapping| mapping.is_resident),
            ZE_RESULT_ERROR_INVALID_ARGUMENT,
            "a mapping after {allocation} was not made resident"
        );
        Ok(Binding { argument: Argument::Pointer(location.address), allocation: Some(id) })
    }

    /// Captures the kernel's present state. Also returns the allocations that the launch uses.
    pub(super) fn capture_launch(&self, owner: Owner, id: Id, group_count: [u32; 3]) -> Result<(Launch, Vec<Id>)> {
        let kernel = self.kernels.get(id)?;
        let name = &kernel.signature.name;
        require!(
            kernel.owner == owner,
            ZE_RESULT_ERROR_INVALID_ARGUMENT,
            "{name} belongs to another context or device"
        );

        let mut arguments = Vec::with_capacity(kernel.bindings.len());
        let mut allocations = Vec::new();
        for (index, binding) in kernel.bindings.iter().enumerate() {
            let Some(Binding { argument, allocation }) = binding else {
                return Err(violation!(ZE_RESULT_ERROR_INVALID_ARGUMENT, "argument {index} of {name} is not set"));
            };
            require!(
                allocation.is_none_or(|id| self.allocations.contains(id)),
                ZE_RESULT_ERROR_INVALID_ARGUMENT,
                "argument {index} of {name} points to memory that was freed"
            );
            arguments.push(argument.clone());
            allocations.extend(allocation);
        }
        kernel.check_local_memory(&arguments)?;
        let (group_size, global_size) = kernel.grid(group_count)?;
        Ok((Launch { name: Arc::clone(name), kernel: kernel.code, arguments, group_size, global_size }, allocations))
    }
}

impl Kernel {
    fn check_local_memory(&self, arguments: &[Argument]) -> Result {
        let chip = self.owner.device.chip;
        let needed = arguments.iter().fold(self.signature.local_memory, |sum, argument| match argument {
            Argument::Local(bytes) => sum.saturating_add(*bytes),
            _ => sum,
        });
        require!(
            needed <= chip.local_memory as usize,
            ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY,
            "{} needs {needed} bytes of local memory, and {} has {}",
            self.signature.name,
            chip.key,
            chip.local_memory
        );
        Ok(())
    }

    /// The size of a work-group and of the whole grid, in work-items.
    fn grid(&self, group_count: [u32; 3]) -> Result<([usize; 3], [usize; 3])> {
        let name = &self.signature.name;
        let group_size = self.group_size.ok_or_else(|| {
            violation!(ZE_RESULT_ERROR_INVALID_GROUP_SIZE_DIMENSION, "the work-group size of {name} is not set")
        })?;
        let group_size = group_size.map(|items| items as usize);
        let global_size = std::array::from_fn(|axis| group_size[axis] * group_count[axis] as usize);
        require!(
            global_size.iter().all(|items| (1..1 << 32).contains(items)),
            ZE_RESULT_ERROR_INVALID_GLOBAL_WIDTH_DIMENSION,
            "the grid of {name} is {global_size:?} items, which is empty or overflows 32 bits"
        );
        Ok((group_size, global_size))
    }
}

fn check_size(parameter: Parameter, value: ArgumentValue) -> Result {
    let given = match value {
        ArgumentValue::Bytes(bytes) => bytes.len(),
        ArgumentValue::Null { size } => size,
    };
    let expected = match parameter {
        Parameter::Pointer => size_of::<usize>(),
        Parameter::Value(size) => size,
        Parameter::Local => given.max(1),
    };
    require!(given == expected, ZE_RESULT_ERROR_INVALID_KERNEL_ARGUMENT_SIZE, "it takes {expected} bytes, not {given}");
    Ok(())
}
