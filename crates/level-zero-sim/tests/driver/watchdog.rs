//! i915's limit on the time from a submission to its end.

use level_zero_sys::*;

use crate::gpu::{Gpu, List, Pointer, Status, peek, wait, ze};
use crate::scenario::{Scenario, Settings};

const ON_I915: Settings = &[("ZE_SIM_CHIPS", "dg2"), ("ZE_SIM_WRONG_KERNEL", "add")];
const ON_XE: Settings = &[("ZE_SIM_CHIPS", "bmg"), ("ZE_SIM_WRONG_KERNEL", "add")];

/// A list that takes 8 s on the A770 and 13 s on the B580, and then writes `mark`. Its kernel is not really run.
fn slow_list(gpu: &Gpu, memory: Pointer, mark: i32) -> Status<List> {
    let kernel = gpu.kernel(c"add")?.group(16)?.set(0, memory)?.set(1, 0)?;
    gpu.list()?.barrier()?.launch_grid(kernel, [8192, 1_000_000, 1])?.barrier()?.fill(memory, mark, 4)
}

fn three_at_once(gpu: &Gpu, memory: Pointer) -> Status<Vec<ze_fence_handle_t>> {
    (1..=3).map(|mark| gpu.submit(slow_list(gpu, memory, mark)?)).collect()
}

#[test]
fn work_that_queues_too_long_is_dropped_and_a_later_list_hides_that() {
    let outcome = Scenario::new(ON_I915).passes(|| {
        let gpu = Gpu::open(0)?;
        let memory = gpu.host_memory(4, 0)?;
        let fences = three_at_once(&gpu, memory)?;
        wait(fences[1])?;
        assert_eq!(ze!(zeFenceQueryStatus(fences[2])), Err(ZE_RESULT_NOT_READY));
        gpu.submit(gpu.list()?.barrier()?)?;
        wait(fences[2])?;
        assert_eq!(peek(memory), 2);
        Ok(())
    });
    assert_eq!((outcome.sim().get("cancelled"), outcome.sim().get("launches")), (1, 2));
}

#[test]
fn the_same_work_is_done_if_the_host_waits_in_between() {
    let outcome = Scenario::new(ON_I915).passes(|| {
        let gpu = Gpu::open(0)?;
        let memory = gpu.host_memory(4, 0)?;
        for mark in 1..=3 {
            wait(gpu.submit(slow_list(&gpu, memory, mark)?)?)?;
        }
        assert_eq!(peek(memory), 3);
        Ok(())
    });
    let seconds = ["busy", "longest_backlog"].map(|key| outcome.sim().get(&format!("microseconds.{key}")) / 1_000_000);
    assert_eq!((outcome.sim().get("cancelled"), seconds), (0, [24, 8]));
}

#[test]
fn xe_has_no_such_limit() {
    let outcome = Scenario::new(ON_XE).passes(|| {
        let gpu = Gpu::open(0)?;
        let memory = gpu.host_memory(4, 0)?;
        wait(three_at_once(&gpu, memory)?[2])?;
        assert_eq!(peek(memory), 3);
        Ok(())
    });
    assert!(outcome.sim().get("cancelled") == 0 && outcome.sim().get("microseconds.longest_backlog") > 30_000_000);
}
