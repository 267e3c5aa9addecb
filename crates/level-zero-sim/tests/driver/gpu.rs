//! Thin wrappers that make each Level Zero call one line of a test. They release nothing unasked.

use std::ffi::{CStr, c_void};
use std::ptr::{self, null_mut};
use std::sync::LazyLock;

use level_zero_sys::*;

use crate::compiler;

pub type Status<T = ()> = Result<T, ze_result_t>;
pub type Pointer = *mut c_void;

pub static LOADER: LazyLock<LevelZero> = LazyLock::new(|| {
    // SAFETY: the loader's initializers have no preconditions.
    unsafe { LevelZero::new(LOADER_NAME) }.expect("the tests need the Level Zero loader")
});

/// Calls a Level Zero function, and returns a [`Status`].
macro_rules! ze {
    ($function:ident($($argument:expr),*)) => {
        // SAFETY: tests pass pointers to live values, or ones that the driver must refuse without following them.
        match unsafe { $crate::gpu::LOADER.$function($($argument),*) } {
            level_zero_sys::ZE_RESULT_SUCCESS => Ok(()),
            code => Err(code),
        }
    };
}

/// Calls a function whose last parameter receives a handle, and returns the handle.
macro_rules! create {
    ($function:ident($($argument:expr),*)) => {{
        let mut handle = null_mut();
        ze!($function($($argument,)* &mut handle)).map(|()| handle)
    }};
}

/// A structure with its `stype` and the given fields set.
macro_rules! tagged {
    ($structure:ident, $stype:expr $(, $field:ident: $value:expr)*) => {
        $structure { stype: $stype, $($field: $value,)* ..Default::default() }
    };
}

pub(crate) use {tagged, ze};

/// Initializes as an application would: the new way if both loader and driver know it, otherwise the old way.
fn driver() -> Status<ze_driver_handle_t> {
    let mut desc = tagged!(ze_init_driver_type_desc_t, ZE_STRUCTURE_TYPE_INIT_DRIVER_TYPE_DESC);
    desc.flags = ZE_INIT_DRIVER_TYPE_FLAG_GPU;
    let mut driver = null_mut();
    if LOADER.zeInitDrivers.is_ok() && ze!(zeInitDrivers(&mut 1, &mut driver, &mut desc)).is_ok() {
        return Ok(driver);
    }
    ze!(zeInit(ZE_INIT_FLAG_GPU_ONLY))?;
    create!(zeDriverGet(&mut 1))
}

pub fn devices() -> Status<(ze_driver_handle_t, Vec<ze_device_handle_t>)> {
    let driver = driver()?;
    let mut count = 0;
    ze!(zeDeviceGet(driver, &mut count, null_mut()))?;
    let mut devices = vec![null_mut(); count as usize];
    ze!(zeDeviceGet(driver, &mut count, devices.as_mut_ptr()))?;
    Ok((driver, devices))
}

/// A device, with a context and a queue of its own.
pub struct Gpu {
    pub device: ze_device_handle_t,
    pub context: ze_context_handle_t,
    pub queue: ze_command_queue_handle_t,
}

impl Gpu {
    pub fn open(index: usize) -> Status<Self> {
        let (driver, devices) = devices()?;
        let context = create!(zeContextCreate(driver, &tagged!(ze_context_desc_t, ZE_STRUCTURE_TYPE_CONTEXT_DESC)))?;
        Self::in_context(context, devices[index])
    }

    pub fn in_context(context: ze_context_handle_t, device: ze_device_handle_t) -> Status<Self> {
        let desc = tagged!(ze_command_queue_desc_t, ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC);
        Ok(Self { device, context, queue: create!(zeCommandQueueCreate(context, device, &desc))? })
    }

    pub fn device_memory(&self, bytes: usize) -> Status<Pointer> {
        let desc = tagged!(ze_device_mem_alloc_desc_t, ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC);
        create!(zeMemAllocDevice(self.context, &desc, bytes, 0, self.device))
    }

    pub fn relaxed_device_memory(&self, bytes: usize) -> Status<Pointer> {
        let relaxed = tagged!(
            ze_relaxed_allocation_limits_exp_desc_t,
            ZE_STRUCTURE_TYPE_RELAXED_ALLOCATION_LIMITS_EXP_DESC,
            flags: ZE_RELAXED_ALLOCATION_LIMITS_EXP_FLAG_MAX_SIZE
        );
        let chain = (&raw const relaxed).cast();
        let desc = tagged!(ze_device_mem_alloc_desc_t, ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC, pNext: chain);
        create!(zeMemAllocDevice(self.context, &desc, bytes, 0, self.device))
    }

    pub fn host_memory(&self, bytes: usize, alignment: usize) -> Status<Pointer> {
        let desc = tagged!(ze_host_mem_alloc_desc_t, ZE_STRUCTURE_TYPE_HOST_MEM_ALLOC_DESC);
        create!(zeMemAllocHost(self.context, &desc, bytes, alignment))
    }

    pub fn free(&self, memory: Pointer) -> Status {
        ze!(zeMemFree(self.context, memory))
    }

    pub fn module(&self, spirv: &[u8], constants: &[(u32, i32)], flags: &CStr) -> Status<ze_module_handle_t> {
        let (ids, mut values): (Vec<u32>, Vec<*const c_void>) =
            constants.iter().map(|(id, value)| (*id, ptr::from_ref(value).cast())).unzip();
        let constants = ze_module_constants_t {
            numConstants: ids.len() as u32,
            pConstantIds: ids.as_ptr(),
            pConstantValues: values.as_mut_ptr(),
        };
        let desc = ze_module_desc_t { pConstants: &constants, pBuildFlags: flags.as_ptr(), ..module_desc(spirv) };
        self.module_from(&desc, null_mut())
    }

    pub fn module_from(
        &self,
        desc: &ze_module_desc_t,
        log: *mut ze_module_build_log_handle_t,
    ) -> Status<ze_module_handle_t> {
        let mut module = null_mut();
        ze!(zeModuleCreate(self.context, self.device, desc, &mut module, log)).map(|()| module)
    }

    /// A kernel of `kernels.cl`, in a module of its own.
    pub fn kernel(&self, name: &CStr) -> Status<Kernel> {
        Kernel::new(self.module(&compiler::kernels(), &[], c"")?, name)
    }

    pub fn list(&self) -> Status<List> {
        self.list_with(0)
    }

    pub fn list_with(&self, flags: ze_command_list_flags_t) -> Status<List> {
        let desc = tagged!(ze_command_list_desc_t, ZE_STRUCTURE_TYPE_COMMAND_LIST_DESC, flags: flags);
        create!(zeCommandListCreate(self.context, self.device, &desc)).map(List)
    }

    pub fn fence(&self) -> Status<ze_fence_handle_t> {
        create!(zeFenceCreate(self.queue, &tagged!(ze_fence_desc_t, ZE_STRUCTURE_TYPE_FENCE_DESC)))
    }

    pub fn execute(&self, mut list: List, fence: ze_fence_handle_t) -> Status {
        ze!(zeCommandQueueExecuteCommandLists(self.queue, 1, &mut list.0, fence))
    }

    /// Closes the list and executes it, with a new fence.
    pub fn submit(&self, list: List) -> Status<ze_fence_handle_t> {
        let fence = self.fence()?;
        self.execute(list.close()?, fence).map(|()| fence)
    }

    /// Closes the list, executes it and waits for the queue.
    pub fn run(&self, list: List) -> Status {
        self.execute(list.close()?, null_mut())?;
        self.synchronize()
    }

    pub fn synchronize(&self) -> Status {
        ze!(zeCommandQueueSynchronize(self.queue, u64::MAX))
    }

    pub fn upload(&self, values: &[i32]) -> Status<Pointer> {
        let memory = self.device_memory(size_of_val(values))?;
        self.run(self.list()?.copy(memory, values.as_ptr().cast_mut().cast(), size_of_val(values))?)?;
        Ok(memory)
    }

    pub fn download<const N: usize>(&self, memory: Pointer) -> Status<[i32; N]> {
        let mut values = [0; N];
        self.run(self.list()?.copy(values.as_mut_ptr().cast(), memory, 4 * N)?)?;
        Ok(values)
    }
}

pub fn module_desc(input: &[u8]) -> ze_module_desc_t {
    tagged!(ze_module_desc_t, ZE_STRUCTURE_TYPE_MODULE_DESC, inputSize: input.len(), pInputModule: input.as_ptr())
}

pub fn wait(fence: ze_fence_handle_t) -> Status {
    ze!(zeFenceHostSynchronize(fence, u64::MAX))
}

/// Reads the first integer of some memory from the host.
pub fn peek(memory: Pointer) -> i32 {
    // SAFETY: tests pass host allocations, which stay mapped, except for one that expects the process to fault.
    unsafe { memory.cast::<i32>().read_volatile() }
}

#[derive(Clone, Copy)]
pub struct Kernel(pub ze_kernel_handle_t);

impl Kernel {
    pub fn new(module: ze_module_handle_t, name: &CStr) -> Status<Self> {
        let desc = tagged!(ze_kernel_desc_t, ZE_STRUCTURE_TYPE_KERNEL_DESC, pKernelName: name.as_ptr());
        create!(zeKernelCreate(module, &desc)).map(Self)
    }

    pub fn group(self, size: u32) -> Status<Self> {
        ze!(zeKernelSetGroupSize(self.0, size, 1, 1)).map(|()| self)
    }

    pub fn set<T>(self, index: u32, value: T) -> Status<Self> {
        ze!(zeKernelSetArgumentValue(self.0, index, size_of::<T>(), (&raw const value).cast())).map(|()| self)
    }

    pub fn set_null(self, index: u32, size: usize) -> Status<Self> {
        ze!(zeKernelSetArgumentValue(self.0, index, size, ptr::null())).map(|()| self)
    }
}

#[derive(Clone, Copy)]
pub struct List(pub ze_command_list_handle_t);

impl List {
    pub fn barrier(self) -> Status<Self> {
        ze!(zeCommandListAppendBarrier(self.0, null_mut(), 0, null_mut())).map(|()| self)
    }

    pub fn copy(self, to: Pointer, from: Pointer, bytes: usize) -> Status<Self> {
        ze!(zeCommandListAppendMemoryCopy(self.0, to, from, bytes, null_mut(), 0, null_mut())).map(|()| self)
    }

    pub fn fill<T>(self, memory: Pointer, pattern: T, bytes: usize) -> Status<Self> {
        let (pattern, period) = ((&raw const pattern).cast(), size_of::<T>());
        ze!(zeCommandListAppendMemoryFill(self.0, memory, pattern, period, bytes, null_mut(), 0, null_mut()))?;
        Ok(self)
    }

    /// Launches one work-group.
    pub fn launch(self, kernel: Kernel) -> Status<Self> {
        self.launch_grid(kernel, [1; 3])
    }

    pub fn launch_grid(self, kernel: Kernel, [x, y, z]: [u32; 3]) -> Status<Self> {
        let groups = ze_group_count_t { groupCountX: x, groupCountY: y, groupCountZ: z };
        ze!(zeCommandListAppendLaunchKernel(self.0, kernel.0, &groups, null_mut(), 0, null_mut())).map(|()| self)
    }

    pub fn close(self) -> Status<Self> {
        ze!(zeCommandListClose(self.0)).map(|()| self)
    }
}
