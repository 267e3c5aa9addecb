//! Proves on the user's device that kernels run, and that the primitives of `spirv/common/device.h` do what we assume.

use super::{Grid, Launcher, Library, kernel};
use crate::driver::Gpu;
use crate::error::{Error, Result};

const ITEMS: u32 = 64;
/// The bytes -3 and 64 meet the item's number; the upper half is 2.0 as a half float.
const BYTES: u32 = 0x4000_00fd;

fn expected(item: u32, sub_group: u32) -> [f32; 4] {
    let first_lane = item / sub_group * sub_group;
    [(first_lane..first_lane + sub_group).sum(), (0..ITEMS).sum(), item ^ 5, 2 + 61 * item].map(|n: u32| n as f32)
}

pub fn self_check(gpu: &Gpu, library: &mut Library, sub_group: u64) -> Result<()> {
    let on_device = gpu.allocate(size_of::<[[f32; 4]; ITEMS as usize]>() as u64)?;
    let arguments = kernel::SelfCheck { answers: on_device.span(), bytes: BYTES.into() };
    library.run(arguments.launch(kernel::SelfCheckConsts {}, Grid::linear(1, ITEMS.into())))?;
    let answers: Vec<[f32; 4]> = gpu.read(on_device.span())?;

    let expectations = (0..ITEMS).map(|item| expected(item, sub_group as u32));
    match answers.into_iter().zip(expectations).find(|(answer, expectation)| answer != expectation) {
        None => Ok(()),
        Some((answer, expectation)) => Err(Error::Faulty(format!(
            "the start-up check computed {answer:?} instead of {expectation:?}; \
             try another driver version, or GGML_SYCL_SELF_CHECK=0 to go on regardless"
        ))),
    }
}
