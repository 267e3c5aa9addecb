//! Modules.

use super::{Driver, Id, Owner};
use crate::cpu::CpuProgram;
use crate::error::{Result, require};
use crate::module::{Interface, Source};

pub struct Module {
    pub(super) owner: Owner,
    pub(super) source: Source,
    pub(super) interface: Interface,
    pub(super) program: CpuProgram,
}

impl Module {
    /// This can take seconds, so it does not borrow the driver.
    pub fn build(owner: Owner, source: Source, interface: Interface, max_spirv_version: u32) -> Result<Self> {
        interface.check(owner.device.chip, max_spirv_version)?;
        Ok(Self { program: CpuProgram::build(&source, &interface)?, owner, source, interface })
    }
}

impl Driver {
    pub fn add_module(&mut self, module: Module) -> Result<Id> {
        self.contexts.get(module.owner.context)?;
        Ok(self.modules.insert(module))
    }

    pub fn destroy_module(&mut self, id: Id) -> Result {
        require!(
            self.kernels.values().all(|kernel| kernel.module != id),
            ZE_RESULT_ERROR_HANDLE_OBJECT_IN_USE,
            "module {id} still has kernels"
        );
        self.modules.remove(id).map(drop)
    }

    pub fn native_binary(&self, id: Id) -> Result<Vec<u8>> {
        let module = self.modules.get(id)?;
        Ok(module.source.to_native(module.owner.device.chip))
    }
}
