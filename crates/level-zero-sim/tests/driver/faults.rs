//! Failures that are no fault of the program's.

use level_zero_sys::*;

use crate::gpu::Gpu;
use crate::scenario::Scenario;

#[test]
fn a_full_device_refuses_without_a_violation() {
    Scenario::new(&[("ZE_SIM_MEMORY_MIB", "3")]).passes(|| {
        let gpu = Gpu::open(0)?;
        gpu.device_memory(2 << 20)?;
        assert_eq!(gpu.device_memory(2 << 20), Err(ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY));
        gpu.device_memory(1 << 20).map(drop)
    });
}

#[test]
fn only_the_named_occurrences_fail() {
    let outcome =
        Scenario::new(&[("ZE_SIM_FAIL", "zeMemAllocDevice:2:memory,zeMemAllocHost:2+:memory")]).passes(|| {
            let gpu = Gpu::open(0)?;
            assert_eq!([(); 3].map(|()| gpu.device_memory(4).is_ok()), [true, false, true]);
            assert_eq!([(); 3].map(|()| gpu.host_memory(4, 0).is_ok()), [true, false, false]);
            Ok(())
        });
    assert_eq!(outcome.sim().get("faults"), 3);
}

#[test]
fn a_lost_device_stays_lost_and_lets_go_of_its_memory() {
    Scenario::new(&[("ZE_SIM_FAIL", "zeMemAllocHost:1:lost")]).passes(|| {
        let gpu = Gpu::open(0)?;
        let memory = gpu.device_memory(4)?;
        assert_eq!([gpu.host_memory(4, 0), gpu.device_memory(4)], [Err(ZE_RESULT_ERROR_DEVICE_LOST); 2]);
        gpu.free(memory)
    });
}
