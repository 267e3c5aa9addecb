// Rotary position embedding. An item takes one pair; pairs outside the rotated span are copied.
#include "rotation.h"
#include "tensor.h"

KERNEL rope(SharedSource source, Strides source_strides, Target target, Strides target_strides, Extent extent,
            uint2 span, ROTATION_PARAMETERS) {
    const uint4 at = unravel(global_item(), extent);
    if (at.w >= extent.s3) return;
    source += row_offset(at, source_strides);
    target += row_offset(at, target_strides);

    const uint2 elements = pair_elements(at.x, span);
    float2 values = (float2)(load_element(source + elements.x * source_strides.x, SOURCE_TYPE),
                             load_element(source + elements.y * source_strides.x, SOURCE_TYPE));
    if (at.x - span.x < span.y) values = rotate_pair(values, at.x - span.x, at.z, extent.s2, ROTATION_ARGUMENTS);
    store_element(target + elements.x * target_strides.x, SOURCE_TYPE, values.x);
    store_element(target + elements.y * target_strides.x, SOURCE_TYPE, values.y);
}
