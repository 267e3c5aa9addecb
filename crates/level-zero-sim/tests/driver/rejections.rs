//! Each misuse gives its result code and a line that explains it.

use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use level_zero_sys::*;

use crate::compiler::{compile, kernels};
use crate::gpu::{Gpu, Kernel, List, Pointer, Status, devices, wait, ze};
use crate::scenario::{Scenario, Settings};

const DG2: Settings = &[("ZE_SIM_CHIPS", "dg2")];

fn assert_rejected(settings: Settings, code: ze_result_t, reason: &str, misuse: fn(&Gpu) -> Status) {
    let outcome = Scenario::new(settings).run(|| {
        assert_eq!(misuse(&Gpu::open(0)?).map_err(result_name), Err(result_name(code)));
        Ok(())
    });
    assert!(outcome.status.success(), "{}\n{}", outcome.status, outcome.stderr);
    let lines = outcome.log().simulator_violations();
    assert!(!lines.is_empty() && lines.iter().all(|line| line.contains(reason)), "{lines:#?}");
    assert_eq!(outcome.sim().get("violations"), lines.len() as u64);
}

/// Each entry is a test's name, its settings, the result code, part of the explanation, and the misuse.
macro_rules! rejections {
    ($($name:ident($($settings:expr)?): $code:ident, $reason:literal, |$gpu:ident| $misuse:expr;)*) => {$(
        #[test]
        fn $name() {
            let settings: &[Settings] = &[$($settings,)? &[]];
            assert_rejected(settings[0], $code, $reason, |$gpu| $misuse.map(drop));
        }
    )*};
}

/// A kernel that is ready to launch, and the memory that it uses.
fn ready_kernel(gpu: &Gpu) -> Status<(Kernel, Pointer)> {
    let data = gpu.device_memory(64)?;
    Ok((gpu.kernel(c"add")?.group(16)?.set(0, data)?.set(1, 1)?, data))
}

fn running_list(gpu: &Gpu) -> Status<List> {
    let list = gpu.list()?;
    gpu.submit(list).map(|_| list)
}

fn freed_memory(gpu: &Gpu) -> Status<Pointer> {
    let memory = gpu.device_memory(64)?;
    gpu.free(memory).map(|()| memory)
}

fn plain_memory() -> Pointer {
    Box::into_raw(Box::new([0_i32; 16])).cast()
}

/// Repeats a call on one handle from two threads, until it is rejected.
fn race<T>(handle: *mut T, call: impl Fn(*mut T) -> Status + Sync) -> Status {
    let (handle, is_over) = (AtomicPtr::new(handle), AtomicBool::new(false));
    let deadline = Instant::now() + Duration::from_secs(60);
    let repeat = || {
        while !is_over.load(Relaxed) && Instant::now() < deadline {
            call(handle.load(Relaxed)).inspect_err(|_| is_over.store(true, Relaxed))?;
        }
        Ok(())
    };
    thread::scope(|scope| {
        let other = scope.spawn(repeat);
        repeat().and(other.join().unwrap())
    })
}

// Kernels and their arguments.
rejections! {
    unknown_kernel(): ZE_RESULT_ERROR_INVALID_KERNEL_NAME, "no kernel", |gpu| gpu.kernel(c"subtract");
    unset_argument(): ZE_RESULT_ERROR_INVALID_ARGUMENT, "argument 1 of add is not set",
        |gpu| gpu.list()?.launch(gpu.kernel(c"add")?.group(16)?.set(0, gpu.device_memory(64)?)?);
    argument_beyond_the_last(): ZE_RESULT_ERROR_INVALID_KERNEL_ARGUMENT_INDEX, "only 2 arguments",
        |gpu| gpu.kernel(c"add")?.set(2, 0);
    scalar_of_the_wrong_size(): ZE_RESULT_ERROR_INVALID_KERNEL_ARGUMENT_SIZE, "4 bytes, not 8",
        |gpu| gpu.kernel(c"add")?.set(1, 0_i64);
    vector_of_the_wrong_size(): ZE_RESULT_ERROR_INVALID_KERNEL_ARGUMENT_SIZE, "16 bytes, not 12",
        |gpu| gpu.kernel(c"sum_arguments")?.set(3, [0; 3]);
    pointer_of_the_wrong_size(): ZE_RESULT_ERROR_INVALID_KERNEL_ARGUMENT_SIZE, "8 bytes, not 4",
        |gpu| gpu.kernel(c"add")?.set(0, 0);
    scalar_without_a_value(): ZE_RESULT_ERROR_INVALID_NULL_POINTER, "value is missing",
        |gpu| gpu.kernel(c"add")?.set_null(1, 4);
    plain_host_pointer_as_argument(): ZE_RESULT_ERROR_INVALID_ARGUMENT, "not allocated by this driver",
        |gpu| gpu.kernel(c"add")?.set(0, plain_memory());
    argument_from_another_context(): ZE_RESULT_ERROR_INVALID_ARGUMENT, "another context",
        |gpu| gpu.kernel(c"add")?.set(0, Gpu::open(0)?.host_memory(64, 0)?);
    argument_from_another_device(&[("ZE_SIM_CHIPS", "bmg,bmg")]): ZE_RESULT_ERROR_INVALID_ARGUMENT, "another device",
        |gpu| gpu.kernel(c"add")?.set(0, Gpu::in_context(gpu.context, devices()?.1[1])?.device_memory(64)?);
    argument_past_its_allocation(): ZE_RESULT_ERROR_INVALID_SIZE, "overrun",
        |gpu| gpu.kernel(c"add")?.set(0, gpu.device_memory(64)?.wrapping_byte_add(64));
    large_argument_without_the_build_flag(): ZE_RESULT_ERROR_UNSUPPORTED_SIZE, "greater-than-4GB",
        |gpu| gpu.kernel(c"add")?.set(0, gpu.device_memory(5 << 30)?);
    kernel_from_another_context(): ZE_RESULT_ERROR_INVALID_ARGUMENT, "another context",
        |gpu| gpu.list()?.launch(ready_kernel(&Gpu::open(0)?)?.0);
}

// The chip's limits.
rejections! {
    group_beyond_the_chip(&[("ZE_SIM_CHIPS", "tgllp")]): ZE_RESULT_ERROR_INVALID_GROUP_SIZE_DIMENSION, "1 to 512",
        |gpu| gpu.kernel(c"store_position")?.group(512)?.group(1024);
    group_other_than_required(): ZE_RESULT_ERROR_INVALID_GROUP_SIZE_DIMENSION, "requires [16, 1, 1]",
        |gpu| gpu.kernel(c"add")?.group(32);
    unset_group_size(): ZE_RESULT_ERROR_INVALID_GROUP_SIZE_DIMENSION, "not set",
        |gpu| gpu.list()?.launch(gpu.kernel(c"store_position")?.set(0, gpu.device_memory(64)?)?);
    empty_grid(): ZE_RESULT_ERROR_INVALID_GLOBAL_WIDTH_DIMENSION, "[16, 0, 1]",
        |gpu| gpu.list()?.launch_grid(ready_kernel(gpu)?.0, [1, 0, 1]);
    grid_beyond_32_bits(): ZE_RESULT_ERROR_INVALID_GLOBAL_WIDTH_DIMENSION, "[4294967296, 1, 1]",
        |gpu| gpu.list()?.launch_grid(ready_kernel(gpu)?.0, [1 << 28, 1, 1]);
    local_arrays_beyond_the_chip(DG2): ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY, "98304 bytes of local memory",
        |gpu| gpu.list()?.launch(gpu.kernel(c"reverse_in_96_kib")?.group(16)?.set(0, gpu.device_memory(128)?)?);
    local_argument_beyond_the_chip(DG2): ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY, "65540 bytes of local memory",
        |gpu| gpu.list()?.launch(gpu.kernel(c"reverse_in_argument")?.group(16)?.set(0, 0_usize)?.set_null(1, 65540)?);
    sub_group_that_the_chip_lacks(): ZE_RESULT_ERROR_MODULE_BUILD_FAILURE, "sub-groups of 8",
        |gpu| gpu.module(&compile("kernel __attribute__((intel_reqd_sub_group_size(8))) void narrow() {}"), &[], c"");
    doubles_that_the_chip_lacks(DG2): ZE_RESULT_ERROR_MODULE_BUILD_FAILURE, "64-bit floats",
        |gpu| gpu.module(&compile("kernel void triple(global double *x) { *x *= 3; }"), &[], c"");
    spirv_too_new(&[("ZE_SIM_API_VERSION", "1.5")]): ZE_RESULT_ERROR_MODULE_BUILD_FAILURE, "stops at 1.3", |gpu| {
        let mut spirv = kernels();
        spirv[5] = 4;
        gpu.module(&spirv, &[], c"")
    };
    truncated_spirv(): ZE_RESULT_ERROR_MODULE_BUILD_FAILURE, "not valid SPIR-V",
        |gpu| gpu.module(&kernels()[..24], &[], c"");
    absent_specialization_constant(): ZE_RESULT_ERROR_MODULE_BUILD_FAILURE, "no specialization constant 8",
        |gpu| gpu.module(&kernels(), &[(7, 0), (8, 0)], c"");
    in_order_list_on_an_old_driver(&[("ZE_SIM_API_VERSION", "1.5")]): ZE_RESULT_ERROR_INVALID_ENUMERATION, "API 1.7",
        |gpu| gpu.list_with(ZE_COMMAND_LIST_FLAG_IN_ORDER);
}

// Allocations, copies and fills.
rejections! {
    empty_allocation(): ZE_RESULT_ERROR_UNSUPPORTED_SIZE, "zero", |gpu| gpu.device_memory(0);
    odd_alignment(): ZE_RESULT_ERROR_UNSUPPORTED_ALIGNMENT, "power of two", |gpu| gpu.host_memory(64, 48);
    device_allocation_beyond_the_limit(DG2): ZE_RESULT_ERROR_UNSUPPORTED_SIZE, "does not relax",
        |gpu| gpu.device_memory(4 << 30);
    host_allocation_beyond_the_limit(DG2): ZE_RESULT_ERROR_UNSUPPORTED_SIZE, "does not relax",
        |gpu| gpu.host_memory(4 << 30, 0);
    free_of_an_interior_pointer(): ZE_RESULT_ERROR_INVALID_ARGUMENT, "is inside",
        |gpu| gpu.free(gpu.device_memory(64)?.wrapping_byte_add(4));
    copy_past_the_destination(): ZE_RESULT_ERROR_INVALID_SIZE, "overrun the device allocation",
        |gpu| gpu.list()?.copy(gpu.device_memory(63)?, plain_memory(), 64);
    copy_past_the_source(): ZE_RESULT_ERROR_INVALID_SIZE, "overrun the host allocation",
        |gpu| gpu.list()?.copy(gpu.device_memory(64)?, gpu.host_memory(64, 0)?.wrapping_byte_add(1), 64);
    copy_from_another_context(): ZE_RESULT_ERROR_INVALID_ARGUMENT, "another context",
        |gpu| gpu.list()?.copy(plain_memory(), Gpu::open(0)?.device_memory(64)?, 64);
    copy_from_unmapped_memory(): ZE_RESULT_ERROR_INVALID_ARGUMENT, "not mapped",
        |gpu| gpu.list()?.copy(plain_memory(), std::ptr::without_provenance_mut(8), 4);
    copy_from_memory_unmapped_before_it_ran(): ZE_RESULT_ERROR_DEVICE_LOST, "was unmapped", |gpu| {
        // Large enough that the allocator returns it to the kernel.
        let mut source = vec![0_u8; 1 << 28];
        let fence = gpu.submit(gpu.list()?.copy(gpu.device_memory(64)?, source.as_mut_ptr().cast(), 64)?)?;
        drop(source);
        wait(fence)
    };
    overlapping_copy(): ZE_RESULT_ERROR_OVERLAPPING_REGIONS, "overlap",
        |gpu| gpu.device_memory(64).and_then(|data| gpu.list()?.copy(data, data.wrapping_byte_add(4), 8));
    fill_past_the_end(): ZE_RESULT_ERROR_INVALID_SIZE, "overrun", |gpu| gpu.list()?.fill(gpu.device_memory(64)?, 0, 68);
    fill_of_plain_memory(): ZE_RESULT_ERROR_INVALID_ARGUMENT, "not allocated by this driver",
        |gpu| gpu.list()?.fill(plain_memory(), 0, 64);
    fill_with_an_odd_pattern(): ZE_RESULT_ERROR_INVALID_SIZE, "power of two",
        |gpu| gpu.list()?.fill(gpu.device_memory(64)?, [0_u8; 3], 6);
    fill_of_a_partial_pattern(): ZE_RESULT_ERROR_INVALID_SIZE, "not a multiple",
        |gpu| gpu.list()?.fill(gpu.device_memory(64)?, 0, 6);
    misaligned_fill(): ZE_RESULT_ERROR_UNSUPPORTED_ALIGNMENT, "not aligned",
        |gpu| gpu.list()?.fill(gpu.device_memory(64)?.wrapping_byte_add(2), 0, 8);
    kernel_writing_past_the_end(): ZE_RESULT_ERROR_UNKNOWN, "wrote past the end", |gpu| {
        let (kernel, data) = ready_kernel(gpu)?;
        gpu.run(gpu.list()?.launch_grid(kernel, [2, 1, 1])?)?;
        gpu.free(data)
    };
}

// Lists, queues and fences.
rejections! {
    descriptor_without_its_type(): ZE_RESULT_ERROR_INVALID_ARGUMENT, "ze_fence_desc_t has stype 0x0",
        |gpu| ze!(zeFenceCreate(gpu.queue, &ze_fence_desc_t::default(), &mut null_mut()));
    append_to_a_closed_list(): ZE_RESULT_ERROR_INVALID_ARGUMENT, "is closed", |gpu| gpu.list()?.close()?.barrier();
    executing_an_open_list(): ZE_RESULT_ERROR_INVALID_ARGUMENT, "is open", |gpu| gpu.execute(gpu.list()?, null_mut());
    executing_a_running_list(): ZE_RESULT_ERROR_HANDLE_OBJECT_IN_USE, "still running",
        |gpu| gpu.execute(running_list(gpu)?, null_mut());
    executing_a_list_of_another_context(): ZE_RESULT_ERROR_INVALID_ARGUMENT, "another context",
        |gpu| gpu.run(Gpu::open(0)?.list()?);
    resetting_a_running_list(): ZE_RESULT_ERROR_HANDLE_OBJECT_IN_USE, "still running",
        |gpu| ze!(zeCommandListReset(running_list(gpu)?.0));
    destroying_a_running_list(): ZE_RESULT_ERROR_HANDLE_OBJECT_IN_USE, "still running",
        |gpu| ze!(zeCommandListDestroy(running_list(gpu)?.0));
    destroying_a_running_queue(): ZE_RESULT_ERROR_HANDLE_OBJECT_IN_USE, "still running",
        |gpu| running_list(gpu).and_then(|_| ze!(zeCommandQueueDestroy(gpu.queue)));
    resetting_a_pending_fence(): ZE_RESULT_ERROR_HANDLE_OBJECT_IN_USE, "still running",
        |gpu| ze!(zeFenceReset(gpu.submit(gpu.list()?)?));
    destroying_a_pending_fence(): ZE_RESULT_ERROR_HANDLE_OBJECT_IN_USE, "still running",
        |gpu| ze!(zeFenceDestroy(gpu.submit(gpu.list()?)?));
    fence_that_was_not_reset(): ZE_RESULT_ERROR_INVALID_SYNCHRONIZATION_OBJECT, "was not reset", |gpu| {
        let fence = gpu.submit(gpu.list()?)?;
        wait(fence)?;
        gpu.execute(gpu.list()?.close()?, fence)
    };
    fence_of_another_queue(): ZE_RESULT_ERROR_INVALID_SYNCHRONIZATION_OBJECT, "another queue",
        |gpu| gpu.execute(gpu.list()?.close()?, Gpu::open(0)?.fence()?);
    endless_wait(): ZE_RESULT_ERROR_INVALID_SYNCHRONIZATION_OBJECT, "would never end", |gpu| wait(gpu.fence()?);
}

// Lifetimes.
rejections! {
    double_free(): ZE_RESULT_ERROR_INVALID_ARGUMENT, "was freed", |gpu| gpu.free(freed_memory(gpu)?);
    copy_from_freed_memory(): ZE_RESULT_ERROR_INVALID_ARGUMENT, "was freed",
        |gpu| gpu.list()?.copy(plain_memory(), freed_memory(gpu)?, 4);
    argument_freed_before_the_launch(): ZE_RESULT_ERROR_INVALID_ARGUMENT, "was freed", |gpu| {
        let (kernel, data) = ready_kernel(gpu)?;
        gpu.free(data)?;
        gpu.list()?.launch(kernel)
    };
    freeing_memory_of_a_running_list(): ZE_RESULT_ERROR_HANDLE_OBJECT_IN_USE, "still running", |gpu| {
        let (kernel, data) = ready_kernel(gpu)?;
        gpu.submit(gpu.list()?.launch(kernel)?)?;
        gpu.free(data)
    };
    destroying_a_kernel_of_a_running_list(): ZE_RESULT_ERROR_HANDLE_OBJECT_IN_USE, "add is used by", |gpu| {
        let (kernel, _) = ready_kernel(gpu)?;
        gpu.submit(gpu.list()?.launch(kernel)?)?;
        ze!(zeKernelDestroy(kernel.0))
    };
    list_recorded_with_memory_since_replaced(): ZE_RESULT_ERROR_INVALID_ARGUMENT, "since been released", |gpu| {
        let data = gpu.device_memory(64)?;
        let list = gpu.list()?.fill(data, 0, 64)?;
        gpu.free(data)?;
        assert_eq!(gpu.device_memory(64)?, data);
        gpu.run(list)
    };
    list_recorded_with_a_destroyed_kernel(): ZE_RESULT_ERROR_INVALID_ARGUMENT, "since been released", |gpu| {
        let (kernel, _) = ready_kernel(gpu)?;
        let list = gpu.list()?.launch(kernel)?;
        ze!(zeKernelDestroy(kernel.0))?;
        gpu.run(list)
    };
    destroyed_handle(): ZE_RESULT_ERROR_INVALID_ARGUMENT, "was destroyed", |gpu| {
        let list = gpu.list()?;
        ze!(zeCommandListDestroy(list.0))?;
        list.barrier()
    };
    destroying_a_module_before_its_kernels(): ZE_RESULT_ERROR_HANDLE_OBJECT_IN_USE, "still has kernels", |gpu| {
        let module = gpu.module(&kernels(), &[], c"")?;
        Kernel::new(module, c"add")?;
        ze!(zeModuleDestroy(module))
    };
    destroying_a_queue_before_its_fences(): ZE_RESULT_ERROR_HANDLE_OBJECT_IN_USE, "still has fences",
        |gpu| gpu.fence().and_then(|_| ze!(zeCommandQueueDestroy(gpu.queue)));
    destroying_a_context_before_its_objects(): ZE_RESULT_ERROR_HANDLE_OBJECT_IN_USE, "still owns command queue",
        |gpu| ze!(zeContextDestroy(gpu.context));
}

// Threads.
rejections! {
    two_threads_on_one_list(): ZE_RESULT_ERROR_HANDLE_OBJECT_IN_USE, "another thread",
        |gpu| race(gpu.list()?.0, |list| ze!(zeCommandListReset(list)));
    two_threads_on_one_kernel(): ZE_RESULT_ERROR_HANDLE_OBJECT_IN_USE, "another thread",
        |gpu| race(gpu.kernel(c"add")?.0, |kernel| Kernel(kernel).set(1, 0).map(drop));
    two_threads_submitting_to_one_queue(): ZE_RESULT_ERROR_HANDLE_OBJECT_IN_USE, "another thread", |gpu| {
        let (context, device) = (AtomicPtr::new(gpu.context), AtomicPtr::new(gpu.device));
        race(gpu.queue, |queue| {
            let gpu = Gpu { context: context.load(Relaxed), device: device.load(Relaxed), queue };
            let list = gpu.list()?;
            gpu.run(list).and_then(|()| ze!(zeCommandListDestroy(list.0)))
        })
    };
}
