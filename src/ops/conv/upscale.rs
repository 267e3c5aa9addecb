//! UPSCALE, which also scales down.

use super::*;
use crate::ggml::Type;
use crate::kernels::{Call, Constant, Extent, Kernel};

const BILINEAR: u32 = 1;
const BICUBIC: u32 = 2;
const ALIGN_CORNERS: u32 = 1 << 8;
const ANTIALIAS: u32 = 1 << 9;
/// The kernel's mode after ggml's own.
const ANTIALIASED: u32 = 3;

pub fn select(node: &Node) -> Selection<Operation> {
    let ([source], target) = (operands(node, 1, 1)?, node.result);
    require(source.kind == Type::F32 && target.kind == Type::F32, "the types have no kernel")?;
    let aligns_corners = node.parameters[0] & ALIGN_CORNERS != 0;
    let mode = match node.parameters[0] & !ALIGN_CORNERS {
        mode @ ..=BICUBIC => mode,
        mode if mode == BILINEAR | ANTIALIAS => ANTIALIASED,
        _ => return Err(Declined("a parameter is unknown")),
    };
    let factors = [0, 1, 2, 3].map(|d| {
        let ends = u64::from(aligns_corners && d < 2 && source.shape[d].min(target.shape[d]) > 1);
        (target.shape[d] - ends) as f32 / (source.shape[d] - ends) as f32
    });

    unfused(move |binder| {
        let call = Call::new(Kernel::Upscale)
            .constant(Constant::Mode, mode)
            .strided(binder.input(&source)?, source.strides)
            .sizes(source.shape)
            .value(factors)
            .value(if aligns_corners { 0f32 } else { 0.5 })
            .strided(binder.output(&target)?, target.strides);
        push_over(binder, call, Extent(target.shape))
    })
}
