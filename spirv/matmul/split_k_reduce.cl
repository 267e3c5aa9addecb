// The last step of a MUL_MAT whose K was split among groups: adds up the splits and the bias, in a fixed order.
#include "matmul/mul_mat.h"

KERNEL split_k_reduce(global const float *restrict partial_sums, // a contiguous matrix for each split
                      uint k_splits, global float *dst, uint dst_stride, BIAS(bias),
                      Extent dst_shape // (rows, columns, 1, 1)
) {
    const uint index = global_id();
    const uint4 at = unravel(index, dst_shape), sizes = sizes_of(dst_shape);
    if (is_past_end(at, dst_shape)) return;
    float sum = bias_at(bias, bias_stride, at.x, at.y);
#pragma unroll 4
    for (uint split = 0; split < k_splits; split++) sum += partial_sums[split * sizes.x * sizes.y + index];
    dst[(ulong)at.y * dst_stride + at.x] = sum;
}
