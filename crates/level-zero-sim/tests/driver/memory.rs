//! Poison, protection and address translation.

use std::os::unix::process::ExitStatusExt;

use crate::compiler;
use crate::gpu::{Gpu, Kernel, peek};
use crate::scenario::{Scenario, passes};

const POISON: i32 = -1;

#[test]
fn new_device_memory_is_poisoned_even_at_a_reused_address() {
    passes(|| {
        let gpu = Gpu::open(0)?;
        let first = gpu.upload(&[1; 4])?;
        gpu.free(first)?;
        let second = gpu.device_memory(16)?;
        assert_eq!(second, first);
        assert_eq!(gpu.download(second)?, [POISON; 4]);
        Ok(())
    });
}

#[test]
fn freed_host_memory_is_poisoned() {
    passes(|| {
        let gpu = Gpu::open(0)?;
        let memory = gpu.host_memory(4, 1 << 21)?;
        assert!(memory.addr().is_multiple_of(1 << 21));
        gpu.run(gpu.list()?.fill(memory, 5, 4)?)?;
        assert_eq!(peek(memory), 5);
        gpu.free(memory)?;
        assert_eq!(peek(memory), POISON);
        Ok(())
    });
}

#[test]
fn the_host_cannot_touch_device_memory() {
    let outcome = Scenario::new(&[]).run(|| {
        let memory = Gpu::open(0)?.upload(&[1])?;
        let no_core_file = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
        // SAFETY: the pointer is to a live value.
        unsafe { libc::setrlimit(libc::RLIMIT_CORE, &no_core_file) };
        peek(memory);
        Ok(())
    });
    assert_eq!(outcome.status.signal(), Some(libc::SIGSEGV), "{}", outcome.stderr);
}

#[test]
fn interior_pointers_work_beyond_4_gib() {
    Scenario::new(&[("ZE_SIM_CHIPS", "dg2")]).passes(|| {
        let gpu = Gpu::open(0)?;
        let tail = gpu.relaxed_device_memory(5 << 30)?.wrapping_byte_add((5 << 30) - 64);
        let module = gpu.module(&compiler::kernels(), &[], c"-ze-opt-greater-than-4GB-buffer-required")?;
        let add = Kernel::new(module, c"add")?.group(16)?.set(0, tail)?.set(1, 2)?;
        gpu.run(gpu.list()?.fill(tail, 40, 64)?.barrier()?.launch(add)?)?;
        assert_eq!(gpu.download(tail.wrapping_byte_sub(4))?, [POISON, 42, 42]);
        Ok(())
    });
}
