// SOFT_MAX_BACK: the gradient of a soft-max's input, from its result `src` and that result's gradient. A group takes
// one row.
#include "common/reduce.h"
#include "common/vec4.h"

CONSTANT(Bool, VECTORIZED);

KERNEL soft_max_back(INPLACE_SRC(grad), INPLACE_SRC(src), DST(dst), float scale, uint row_length,
                     Extent rows // (1, dst's other three sizes)
) {
    local float slots[REDUCTION_SLOTS];
    const uint4 at = unravel(get_group_id(0), rows);
    grad += row_offset(at, grad_strides);
    src += row_offset(at, src_strides);
    dst += row_offset(at, dst_strides);

    float y_dot_dy = 0;
    for (uint first = 4 * LOCAL_ID; first < row_length; first += 4 * GROUP_SIZE) {
        const float4 y = load4(src, src_strides.x, first, row_length, TYPE_F32, VECTORIZED);
        const float4 dy = load4(grad, grad_strides.x, first, row_length, TYPE_F32, VECTORIZED);
        y_dot_dy = add_dot4(y, dy, y_dot_dy);
    }
    y_dot_dy = group_sum(y_dot_dy, slots);

    for (uint first = 4 * LOCAL_ID; first < row_length; first += 4 * GROUP_SIZE) {
        const float4 y = load4(src, src_strides.x, first, row_length, TYPE_F32, VECTORIZED);
        const float4 dy = load4(grad, grad_strides.x, first, row_length, TYPE_F32, VECTORIZED);
        store4(dst, dst_strides.x, first, row_length, VECTORIZED, (dy - y_dot_dy) * y * scale);
    }
}
