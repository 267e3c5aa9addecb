// Adds up, in a fixed order, the parts of a product whose rows were split among groups. `extent` is the result's.
#include "constants.h"
#include "matmul/mul_mat.h"

KERNEL sum_splits(global const float *restrict parts, uint splits, global float *result, uint result_stride,
                  global const float *bias, uint bias_stride, Extent extent) {
    const uint item = global_id();
    const uint4 at = unravel(item, extent);
    if (at.w) return;
    float sum = bias_at(bias, bias_stride, at.x, at.y);
#pragma unroll 4
    for (uint split = 0; split < splits; split++) sum += parts[split * extent.s0 * extent.s1 + item];
    result[(ulong)at.y * result_stride + at.x] = sum;
}
