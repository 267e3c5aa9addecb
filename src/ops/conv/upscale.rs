//! UPSCALE, which also scales down.

use super::*;
use crate::kernels::kernel::UpscaleInterpolation as Interpolation;

// ggml's `ggml_scale_mode` and `ggml_scale_flag`, which share one parameter.
const NEAREST: u32 = 0;
const BILINEAR: u32 = 1;
const BICUBIC: u32 = 2;
const ALIGN_CORNERS: u32 = 1 << 8;
const ANTIALIAS: u32 = 1 << 9;
const BILINEAR_ANTIALIAS: u32 = BILINEAR | ANTIALIAS;

pub fn upscale(node: &Node) -> Selection<Operation> {
    let ([src], dst) = (operands(node, 1, 1)?, node.result);
    require(src.kind == Type::F32 && dst.kind == Type::F32, "the types have no kernel")?;
    let aligns_corners = node.parameters[0] & ALIGN_CORNERS != 0;
    let interpolation = match node.parameters[0] & !ALIGN_CORNERS {
        NEAREST => Interpolation::Nearest,
        BILINEAR => Interpolation::Bilinear,
        BICUBIC => Interpolation::Bicubic,
        BILINEAR_ANTIALIAS => Interpolation::BilinearAntialias,
        _ => return Err(Declined("a parameter is unknown")),
    };
    let scale = [0, 1, 2, 3].map(|d| {
        // With aligned corners, it is the gaps between pixels that are scaled, if both images have any.
        if aligns_corners && d < 2 && src.shape[d] > 1 && dst.shape[d] > 1 {
            (dst.shape[d] - 1) as f32 / (src.shape[d] - 1) as f32
        } else {
            dst.shape[d] as f32 / src.shape[d] as f32
        }
    });

    unfused(move |binder| {
        let arguments = kernel::Upscale {
            src: binder.strided(&src)?,
            src_size: src.shape,
            dst: binder.strided(&dst)?,
            scale,
            pixel_offset: if aligns_corners { 0.0 } else { 0.5 },
        };
        binder.push_over(arguments, kernel::UpscaleConsts { interpolation }, Extent(dst.shape))
    })
}
