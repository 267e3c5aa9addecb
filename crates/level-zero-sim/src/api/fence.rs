//! `zeFence*`.

use level_zero_sys::*;

use super::call;
use super::lifetime::driver;
use super::pointers::{descriptor, output};

pub unsafe extern "C" fn create(
    queue: ze_command_queue_handle_t,
    desc: *const ze_fence_desc_t,
    fence: *mut ze_fence_handle_t,
) -> ze_result_t {
    call("zeFenceCreate", || {
        // SAFETY: the application vouches for its pointers.
        let (desc, fence) = unsafe { (descriptor(desc)?, output(fence)?) };
        fence.write(driver()?.create_fence(queue.into(), desc.flags & ZE_FENCE_FLAG_SIGNALED != 0)?.handle());
        Ok(())
    })
}

pub extern "C" fn destroy(fence: ze_fence_handle_t) -> ze_result_t {
    call("zeFenceDestroy", || driver()?.destroy_fence(fence.into()))
}

pub extern "C" fn reset(fence: ze_fence_handle_t) -> ze_result_t {
    call("zeFenceReset", || driver()?.reset_fence(fence.into()))
}

pub extern "C" fn host_synchronize(fence: ze_fence_handle_t, timeout: u64) -> ze_result_t {
    call("zeFenceHostSynchronize", || driver()?.wait_for_fence(fence.into(), timeout))
}

pub extern "C" fn query_status(fence: ze_fence_handle_t) -> ze_result_t {
    call("zeFenceQueryStatus", || driver()?.wait_for_fence(fence.into(), 0))
}
