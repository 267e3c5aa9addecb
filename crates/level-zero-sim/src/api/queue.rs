//! `zeCommandQueue*`.

use level_zero_sys::*;

use super::call;
use super::claim::Claim;
use super::lifetime::driver;
use super::pointers::{descriptor, input_slice, output};
use crate::error::require;
use crate::model::Id;

pub unsafe extern "C" fn create(
    context: ze_context_handle_t,
    device: ze_device_handle_t,
    desc: *const ze_command_queue_desc_t,
    queue: *mut ze_command_queue_handle_t,
) -> ze_result_t {
    call("zeCommandQueueCreate", || {
        // SAFETY: the application vouches for its pointers.
        let (desc, queue) = unsafe { (descriptor(desc)?, output(queue)?) };
        let ze_command_queue_desc_t { ordinal, index, mode, .. } = *desc;
        require!(
            ordinal == 0 && index == 0,
            ZE_RESULT_ERROR_INVALID_ARGUMENT,
            "there is no queue {index} in group {ordinal}"
        );
        let mut driver = driver()?;
        let owner = driver.owner(context.into(), device.into())?;
        queue.write(driver.create_queue(owner, mode == ZE_COMMAND_QUEUE_MODE_SYNCHRONOUS).handle());
        Ok(())
    })
}

pub extern "C" fn destroy(queue: ze_command_queue_handle_t) -> ze_result_t {
    call("zeCommandQueueDestroy", || {
        let _claim = Claim::new(queue)?;
        driver()?.destroy_queue(queue.into())
    })
}

pub unsafe extern "C" fn execute_command_lists(
    queue: ze_command_queue_handle_t,
    count: u32,
    lists: *mut ze_command_list_handle_t,
    fence: ze_fence_handle_t,
) -> ze_result_t {
    call("zeCommandQueueExecuteCommandLists", || {
        // The specification allows concurrent submission, but it leaves the order, and so every barrier, to chance.
        let _claim = Claim::new(queue)?;
        // SAFETY: the application vouches for its pointers.
        let lists = unsafe { input_slice(lists, count as usize) }?.iter().copied().map(Id::from).collect();
        driver()?.submit(queue.into(), lists, (!fence.is_null()).then(|| fence.into()))
    })
}

pub extern "C" fn synchronize(queue: ze_command_queue_handle_t, _timeout: u64) -> ze_result_t {
    call("zeCommandQueueSynchronize", || driver()?.wait_for_queue(queue.into()))
}
