//! A step of CONV_2D and CONV_3D on the matrix units: the largest finite magnitude in a tensor.

use super::*;

/// The groups that share the tensor.
const GROUPS: u64 = 256;
const GROUP_SIZE: u64 = 256;
/// Holds the result and each group's own, and leaves what follows it aligned.
pub const SCRATCH_BYTES: u64 = 2048;

/// Gives the F32 within `scratch` that will hold the result. `data` has the values of `src`.
pub fn bind(binder: &mut Binder, src: &Tensor, data: DeviceSpan, scratch: DeviceSpan) -> Result<DeviceSpan> {
    let (result, partials) = (scratch.part(0, 4), scratch.part(4, 4 * GROUPS));
    let search =
        kernel::AbsMax { src: kernel::Strided { data, strides: src.strides }, shape: Extent(src.shape), dst: partials };
    binder.push(search.launch(kernel::AbsMaxConsts { src_type: src.kind }, Grid::linear(GROUPS, GROUP_SIZE)))?;

    let merge = kernel::AbsMax {
        src: kernel::Strided { data: partials, strides: [4, 0, 0, 0] },
        shape: Extent([GROUPS, 1, 1, 1]),
        dst: result,
    };
    binder.push(merge.launch(kernel::AbsMaxConsts { src_type: Type::F32 }, Grid::linear(1, GROUP_SIZE)))?;
    Ok(result)
}
