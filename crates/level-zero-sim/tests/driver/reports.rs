//! Counters, the trace and leaks.

use std::ptr::null_mut;

use crate::compiler::kernels;
use crate::gpu::{Gpu, Kernel, Status, module_desc, ze};
use crate::scenario::{Scenario, passes};

#[test]
fn what_ran_is_counted_and_traced() {
    let scenario = Scenario::new(&[("ZE_SIM_CHIPS", "bmg,dg2")]);
    let outcome = scenario.passes(|| {
        let gpu = Gpu::open(1)?;
        let (data, copy) = (gpu.upload(&[0; 16])?, gpu.device_memory(64)?);
        let add = gpu.kernel(c"add")?.group(16)?.set(0, data)?.set(1, 1)?;
        let store = gpu.kernel(c"store_constant")?.group(16)?.set(0, data)?;
        gpu.run(gpu.list()?.launch(add)?.launch(store)?.barrier()?.launch(add)?.barrier()?.copy(copy, data, 32)?)?;
        assert_eq!(gpu.download(copy)?, [3; 2]);
        // Never waited for, so never run.
        gpu.submit(gpu.list()?.launch(add)?).map(drop)
    });
    for (key, expected) in [
        ("calls.zeCommandListAppendLaunchKernel", 4),
        ("launches", 3),
        ("launches.device0", 0),
        ("launches.device1", 3),
        ("kernel.add", 2),
        ("kernel.store_constant", 1),
        ("bytes.to_device", 64),
        ("bytes.on_device", 32),
        ("bytes.to_host", 8),
    ] {
        assert_eq!(outcome.sim().get(key), expected, "{key}");
    }
    assert_eq!(scenario.trace(), "store_constant\nadd\nadd\n");
}

/// Creates one object of each kind, and returns a function that releases them.
fn create_everything() -> Status<impl FnOnce() -> Status> {
    let gpu = Gpu::open(0)?;
    let mut log = null_mut();
    let module = gpu.module_from(&module_desc(&kernels()), &mut log)?;
    let (kernel, list, fence) = (Kernel::new(module, c"add")?, gpu.list()?, gpu.fence()?);
    let (on_device, on_host) = (gpu.device_memory(100)?, gpu.host_memory(200, 0)?);
    Ok(move || {
        gpu.free(on_device)?;
        gpu.free(on_host)?;
        ze!(zeFenceDestroy(fence))?;
        ze!(zeCommandListDestroy(list.0))?;
        ze!(zeKernelDestroy(kernel.0))?;
        ze!(zeModuleBuildLogDestroy(log))?;
        ze!(zeModuleDestroy(module))?;
        ze!(zeCommandQueueDestroy(gpu.queue))?;
        ze!(zeContextDestroy(gpu.context))
    })
}

#[test]
fn every_kind_of_object_can_leak() {
    let outcome = passes(|| create_everything().map(drop));
    let leaks = outcome.log().simulator_leaks();
    assert_eq!((outcome.sim().get("leaks"), leaks.len()), (9, 9), "{leaks:#?}");
    assert!(outcome.stderr.contains("leak: the device allocation of 100 bytes"), "{leaks:#?}");
}

#[test]
fn released_objects_are_no_leaks() {
    let outcome = passes(|| create_everything()?());
    assert_eq!((outcome.sim().get("leaks"), outcome.stderr.as_str()), (0, ""));
}
