//! What runs when, and in which order.

use level_zero_sys::*;

use crate::gpu::{Gpu, List, Pointer, Status, peek, tagged, wait, ze};
use crate::scenario::passes;

const UNWRITTEN: i32 = -1;

fn cell(gpu: &Gpu) -> Status<Pointer> {
    gpu.host_memory(4, 0)
}

/// What a cell holds after a list has written 1 to it, done `between`, and written 2.
fn last_write(flags: ze_command_list_flags_t, between: fn(List) -> Status<List>) -> Status<i32> {
    let gpu = Gpu::open(0)?;
    let cell = cell(&gpu)?;
    gpu.run(between(gpu.list_with(flags)?.fill(cell, 1, 4)?)?.fill(cell, 2, 4)?)?;
    Ok(peek(cell))
}

#[test]
fn commands_run_backwards_unless_ordered() {
    passes(|| {
        assert_eq!(last_write(0, Ok)?, 1);
        assert_eq!(last_write(0, List::barrier)?, 2);
        assert_eq!(last_write(ZE_COMMAND_LIST_FLAG_IN_ORDER, Ok)?, 2);
        Ok(())
    });
}

#[test]
fn in_order_lists_are_not_ordered_with_each_other() {
    passes(|| {
        let gpu = Gpu::open(0)?;
        let cell = cell(&gpu)?;
        gpu.submit(gpu.list_with(ZE_COMMAND_LIST_FLAG_IN_ORDER)?.fill(cell, 1, 4)?)?;
        gpu.run(gpu.list_with(ZE_COMMAND_LIST_FLAG_IN_ORDER)?.fill(cell, 2, 4)?)?;
        assert_eq!(peek(cell), 1);
        Ok(())
    });
}

#[test]
fn nothing_runs_until_it_is_polled() {
    passes(|| {
        let gpu = Gpu::open(0)?;
        let cell = cell(&gpu)?;
        assert_eq!(ze!(zeFenceQueryStatus(gpu.fence()?)), Err(ZE_RESULT_NOT_READY));
        let fence = gpu.submit(gpu.list()?.fill(cell, 1, 4)?)?;
        assert_eq!(peek(cell), UNWRITTEN);
        ze!(zeFenceQueryStatus(fence))?;
        assert_eq!(peek(cell), 1);
        Ok(())
    });
}

#[test]
fn a_wait_runs_only_what_it_depends_on() {
    passes(|| {
        let (gpu, other) = (Gpu::open(0)?, Gpu::open(0)?);
        let cells @ [before_barrier, after_barrier, awaited, later, elsewhere] =
            [cell(&gpu)?, cell(&gpu)?, cell(&gpu)?, cell(&gpu)?, cell(&other)?];
        other.submit(other.list()?.fill(elsewhere, 1, 4)?)?;
        gpu.submit(gpu.list()?.fill(before_barrier, 1, 4)?.barrier()?.fill(after_barrier, 1, 4)?)?;
        let second = gpu.submit(gpu.list()?.fill(awaited, 1, 4)?)?;
        let third = gpu.submit(gpu.list()?.barrier()?.fill(later, 1, 4)?)?;
        wait(second)?;
        assert_eq!(cells.map(peek), [1, UNWRITTEN, 1, UNWRITTEN, UNWRITTEN]);
        wait(third)?;
        assert_eq!(cells.map(peek), [1, 1, 1, 1, UNWRITTEN]);
        Ok(())
    });
}

#[test]
fn a_copy_reads_its_source_when_it_runs() {
    passes(|| {
        let gpu = Gpu::open(0)?;
        let (cell, source) = (cell(&gpu)?, std::cell::Cell::new(1));
        let fence = gpu.submit(gpu.list()?.copy(cell, source.as_ptr().cast(), 4)?)?;
        source.set(2);
        wait(fence)?;
        assert_eq!(peek(cell), 2);
        Ok(())
    });
}

#[test]
fn a_closed_list_replays_the_arguments_it_was_recorded_with() {
    passes(|| {
        let gpu = Gpu::open(0)?;
        let data = gpu.upload(&[0; 16])?;
        let add = gpu.kernel(c"add")?.group(16)?.set(0, data)?;
        let list = gpu.list()?.launch(add.set(1, 1)?)?.barrier()?.launch(add.set(1, 10)?)?.close()?;
        add.set(1, 1000)?;
        let fence = gpu.fence()?;
        for _ in 0..3 {
            gpu.execute(list, fence)?;
            wait(fence)?;
            ze!(zeFenceReset(fence))?;
        }
        assert_eq!(gpu.download(data)?, [33; 16]);

        ze!(zeCommandListReset(list.0))?;
        gpu.run(list.launch(add)?)?;
        assert_eq!(gpu.download(data)?, [1033; 16]);
        Ok(())
    });
}

#[test]
fn a_synchronous_queue_needs_no_wait() {
    passes(|| {
        let mut gpu = Gpu::open(0)?;
        let mut desc = tagged!(ze_command_queue_desc_t, ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC);
        desc.mode = ZE_COMMAND_QUEUE_MODE_SYNCHRONOUS;
        ze!(zeCommandQueueCreate(gpu.context, gpu.device, &desc, &mut gpu.queue))?;
        let cell = cell(&gpu)?;
        gpu.submit(gpu.list()?.fill(cell, 1, 4)?)?;
        assert_eq!(peek(cell), 1);
        Ok(())
    });
}
