//! The driver's objects, and the rules for using them.

mod clock;
mod device;
mod fence;
mod kernel;
mod list;
mod memory;
mod module;
mod pool;
mod queue;
mod schedule;
mod table;
mod virtual_memory;

use level_zero_sys::{ZE_API_VERSION_1_5, ze_api_version_t};

pub use device::Device;
pub use kernel::ArgumentValue;
pub use list::MAX_FILL_PATTERN;
pub use memory::Request;
pub use module::Module;
pub use table::{Id, Table};
pub use virtual_memory::page_size;

use crate::cpu::Executor;
use crate::error::{Result, require, violation};
use crate::report::{REPORT, Total};
use crate::settings::Settings;

struct Context {
    driver: Id,
    devices: Vec<Device>,
}

/// The context and the device that an object was created on.
#[derive(Clone, Copy)]
pub struct Owner {
    pub context: Id,
    pub device: Device,
}

impl PartialEq for Owner {
    fn eq(&self, other: &Self) -> bool {
        self.context == other.context && self.device.id == other.device.id
    }
}

pub struct Driver {
    pub handles: Vec<Id>,
    pub api_version: ze_api_version_t,
    pub devices: Vec<Device>,
    pub build_logs: Table<String>,
    contexts: Table<Context>,
    reservations: Table<virtual_memory::Reservation>,
    physical: Table<virtual_memory::Physical>,
    allocations: Table<memory::Allocation>,
    modules: Table<Module>,
    kernels: Table<kernel::Kernel>,
    lists: Table<list::List>,
    queues: Table<queue::Queue>,
    fences: Table<fence::Fence>,
    pool: pool::Pool,
    executor: Executor,
}

impl Driver {
    pub fn new(settings: &Settings) -> Result<Self> {
        let (handles, devices) = device::list(settings);
        Ok(Self {
            handles,
            api_version: settings.api_version,
            devices,
            reservations: Table::new("reservation"),
            physical: Table::new("physical memory"),
            build_logs: Table::new("build log"),
            contexts: Table::new("context"),
            allocations: Table::new("allocation"),
            modules: Table::new("module"),
            kernels: Table::new("kernel"),
            lists: Table::new("command list"),
            queues: Table::new("command queue"),
            fences: Table::new("fence"),
            pool: pool::Pool::new()?,
            executor: Executor::default(),
        })
    }

    pub fn check_handle(&self, id: Id) -> Result {
        if self.handles.contains(&id) { Ok(()) } else { Err(table::bad_handle("driver", id)) }
    }

    pub fn device(&self, id: Id) -> Result<Device> {
        self.devices.iter().find(|device| device.id == id).copied().ok_or_else(|| table::bad_handle("device", id))
    }

    pub fn owner(&self, context: Id, device: Id) -> Result<Owner> {
        let (members, device) = (&self.contexts.get(context)?.devices, self.device(device)?);
        require!(
            members.iter().any(|member| member.id == device.id),
            ZE_RESULT_ERROR_INVALID_ARGUMENT,
            "device {} is not in context {context}",
            device.index
        );
        Ok(Owner { context, device })
    }

    /// Intel's legacy driver, which is frozen at API 1.5, stops at SPIR-V 1.3.
    pub fn max_spirv_version(&self) -> u32 {
        1 << 16 | if self.api_version <= ZE_API_VERSION_1_5 { 3 } else { 5 }
    }

    /// With no devices named, the context holds all that the driver handle has.
    pub fn create_context(&mut self, driver: Id, named: &[Id]) -> Result<Id> {
        self.check_handle(driver)?;
        let is_member = |device: &Device| device.driver == driver && (named.is_empty() || named.contains(&device.id));
        let devices: Vec<_> = self.devices.iter().copied().filter(is_member).collect();
        require!(devices.len() >= named.len(), ZE_RESULT_ERROR_INVALID_ARGUMENT, "a device is not of driver {driver}");
        REPORT.lock().raise(Total::WidestContext, devices.len());
        Ok(self.contexts.insert(Context { driver, devices }))
    }

    pub fn destroy_context(&mut self, id: Id) -> Result {
        let mut children = (self.allocations.names(|allocation| allocation.context == id))
            .chain(self.reservations.names(|reservation| reservation.context == id))
            .chain(self.physical.names(|physical| physical.owner.context == id))
            .chain(self.modules.names(|module| module.owner.context == id))
            .chain(self.lists.names(|list| list.owner.context == id))
            .chain(self.queues.names(|queue| queue.owner.context == id));
        if let Some(child) = children.next() {
            return Err(violation!(ZE_RESULT_ERROR_HANDLE_OBJECT_IN_USE, "context {id} still owns {child}"));
        }
        self.contexts.remove(id).map(drop)
    }

    /// Names every object that is still alive.
    pub fn leaks(&self) -> Vec<String> {
        (self.contexts.names(|_| true))
            .chain(self.allocations.values().map(ToString::to_string))
            .chain(self.reservations.names(|_| true))
            .chain(self.physical.names(|_| true))
            .chain(self.modules.names(|_| true))
            .chain(self.build_logs.names(|_| true))
            .chain(self.kernels.values().map(|kernel| format!("kernel {}", kernel.signature.name)))
            .chain(self.lists.names(|_| true))
            .chain(self.queues.names(|_| true))
            .chain(self.fences.names(|_| true))
            .collect()
    }

    /// Rejects the release of an allocation or a kernel that submitted work still needs.
    fn require_idle(&self, resource: Id, name: impl std::fmt::Display) -> Result {
        require!(
            !self.lists.values().any(|list| list.is_running() && list.resources.contains(&resource)),
            ZE_RESULT_ERROR_HANDLE_OBJECT_IN_USE,
            "{name} is used by a command list that is still running"
        );
        Ok(())
    }
}
