// Adds up a token's experts, each times its weight, and then `bias` unless that is null. All tensors are contiguous.
// An item takes one value; `extent` is (values, tokens, 1, 1).
#include "constants.h"
#include "common/tensor.h"

KERNEL mix_experts(global const float *experts, global const float *weights, global const float *bias,
                   global float *result, Extent extent, uint count) {
    const uint4 at = unravel(global_id(), extent);
    if (at.w >= extent.s3) return;
    weights += (ulong)at.y * count;
    experts += (ulong)at.y * count * extent.s0 + at.x;
    float sum = 0;
#pragma unroll 8
    for (uint expert = 0; expert < count; expert++) sum += experts[(ulong)expert * extent.s0] * weights[expert];
    result[global_id()] = bias ? sum + bias[global_id()] : sum;
}
