// RMS_NORM_BACK: the gradient of a norm's input `src`, from the gradient of its result. A group takes one row.
#include "common/reduce.h"
#include "common/vec4.h"

CONSTANT(Bool, VECTORIZED);

KERNEL rms_norm_back(INPLACE_SRC(grad), INPLACE_SRC(src), DST(dst), float eps, uint row_length,
                     Extent rows // (1, dst's other three sizes)
) {
    local float dot_slots[REDUCTION_SLOTS], square_slots[REDUCTION_SLOTS];
    const uint4 at = unravel(get_group_id(0), rows);
    grad += row_offset(at, grad_strides);
    src += row_offset(at, src_strides);
    dst += row_offset(at, dst_strides);

    float x_dot_dy = 0, squares = 0;
    for (uint first = 4 * LOCAL_ID; first < row_length; first += 4 * GROUP_SIZE) {
        const float4 x = load4(src, src_strides.x, first, row_length, TYPE_F32, VECTORIZED);
        const float4 dy = load4(grad, grad_strides.x, first, row_length, TYPE_F32, VECTORIZED);
        x_dot_dy = add_dot4(x, dy, x_dot_dy);
        squares = add_dot4(x, x, squares);
    }
    x_dot_dy = group_sum(x_dot_dy, dot_slots);
    const float mean_square = group_sum(squares, square_slots) / row_length + eps;

    for (uint first = 4 * LOCAL_ID; first < row_length; first += 4 * GROUP_SIZE) {
        const float4 x = load4(src, src_strides.x, first, row_length, TYPE_F32, VECTORIZED);
        const float4 dy = load4(grad, grad_strides.x, first, row_length, TYPE_F32, VECTORIZED);
        const float4 dx = (dy - x * (x_dot_dy / (mean_square * row_length))) * rsqrt(mean_square);
        store4(dst, dst_strides.x, first, row_length, VECTORIZED, dx);
    }
}
