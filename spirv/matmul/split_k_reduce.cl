// The last step of a MUL_MAT whose K was split among groups: adds up the splits in a fixed order, and runs the
// epilogue.
#include "elementwise/chain.h"

KERNEL split_k_reduce(global const float *restrict partial_sums, // a contiguous matrix for each split
                      uint k_splits, global float *dst, uint dst_stride,
                      Extent dst_shape, // (rows, columns, 1, 1)
                      CHAINS) {
    DECLARE_CHAINS;
    const uint index = global_id();
    const uint4 at = unravel(index, dst_shape), sizes = sizes_of(dst_shape);
    if (is_past_end(at, dst_shape)) return;
    Loaded loaded;
    load_operands(&loaded, chains, 0, at, false);
    float sum = 0;
#pragma unroll 4
    for (uint split = 0; split < k_splits; split++) sum += partial_sums[split * sizes.x * sizes.y + index];
    dst[(ulong)at.y * dst_stride + at.x] = run_chain(chains, 0, &loaded, sum);
}
