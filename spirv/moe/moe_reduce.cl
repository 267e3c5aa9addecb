// The weighted sum of each token's experts, as the fusion of a MUL and a chain of ADDs. An item computes one element.
// All tensors are contiguous.
#include "common/tensor.h"

KERNEL moe_reduce(global const float *experts,       // (row length, used experts, tokens)
                  global const float *weights,       // (used experts, tokens)
                  NULLABLE global const float *bias, // in the shape of `dst`, such as a residual
                  global float *dst,
                  Extent dst_extent, // (row length, tokens, 1, 1)
                  uint n_experts_used) {
    const uint4 at = unravel(global_id(), dst_extent);
    if (is_past_end(at, dst_extent)) return;
    const uint token = at.y, row_length = sizes_of(dst_extent).x;
    weights += (ulong)token * n_experts_used;
    experts += (ulong)token * n_experts_used * row_length + at.x;

    float sum = 0;
#pragma unroll 8
    for (uint expert = 0; expert < n_experts_used; expert++)
        sum += experts[(ulong)expert * row_length] * weights[expert];
    dst[global_id()] = bias ? sum + bias[global_id()] : sum;
}
