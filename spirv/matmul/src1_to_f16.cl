// A step of MUL_MAT and MUL_MAT_ID on the matrix units: converts src1 to F16 or BF16, or computes it with a
// chain, in which case it is stored in no other form. A group takes one column, and for F16 gives it a gain of its own.
#include "common/reduce.h"
#include "common/tensor.h"
#include "elementwise/chain.h"
#include "matmul/src1_f16.h"

CONSTANT(Type, SRC_TYPE);
CONSTANT(Bool, VECTORIZED);
CONSTANT(Type, DST_TYPE);
// See `Src1Layout`.
CONSTANT(uint, MATRIX_LANES);
CONSTANT(uint, LANE_VALUES);
CONSTANT(Bool, SORTED_BY_EXPERT);
// Above 1, a column is a convolution's filter with so many pixels in each channel, and gets the order of xmx_patches.h.
CONSTANT(uint, WINDOW_PIXELS);

INLINE float8 column_values(ConstBytes src, Strides strides, const Chains *chains, uint4 at, uint first, uint k) {
    if (!HAS_ANY_CHAIN) return load8(src + row_offset(at, strides), strides.x, first, k, SRC_TYPE, VECTORIZED);
    float4 halves[2];
    FOR_EACH(side, 2) halves[side] = chain4_at(chains, 0, (uint4)(first + 4 * side, at.yzw), 0, true);
    return (float8)(halves[0], halves[1]);
}

// The same in the order in which they are stored.
INLINE float8 ordered_values(ConstBytes src, Strides strides, const Chains *chains, uint4 at, uint first, uint k) {
    if (WINDOW_PIXELS <= 1) return column_values(src, strides, chains, at, first, k);
    const uint channels = k / max((uint)WINDOW_PIXELS, 1u), pixel = first / channels;
    at.x = (first - pixel * channels) * WINDOW_PIXELS + pixel;
    return load8(src + element_offset(at, strides), WINDOW_PIXELS * strides.x, 0, 8, SRC_TYPE, false);
}

KERNEL src1_to_f16(OPTIONAL_SRC(src),
                   NULLABLE global const uint *restrict sorted_order, // from `expert_sort`
                   global uint2 *dst,
                   global float *scales, // the inverse of each column's gain
                   uint k,
                   uint n_columns, // of one matrix
                   uint ne12,      // src's size in dimension 2, which may be repeated over the slots
                   Extent groups,  // (1, the other three sizes of the matmul's dst)
                   CHAINS) {
    DECLARE_CHAINS;
    local float slots[REDUCTION_SLOTS];

    const uint group = get_group_id(0), matrix = group / n_columns, column = group - matrix * n_columns;
    uint4 at = unravel(SORTED_BY_EXPERT ? sorted_order[group] : group, groups);
    at.z %= ne12;

    float gain = 1;
    if (DST_TYPE == TYPE_F16) {
        float4 maxima = 0;
        for (uint first = 8 * LOCAL_ID; first < k; first += 8 * GROUP_SIZE) {
            const float8 magnitudes = fabs(column_values(src, src_strides, chains, at, first, k));
            maxima = fmax(maxima, fmax(magnitudes.lo, magnitudes.hi));
        }
        gain = f16_gain(group_max(fmax(fmax(maxima.x, maxima.y), fmax(maxima.z, maxima.w)), slots));
    }
    if (LOCAL_ID == 0) scales[group] = inverse_power(gain);

    const uint padded = padded_length(k);
    const Src1Layout layout = {DST_TYPE, MATRIX_LANES, LANE_VALUES, n_columns};
    dst += (ulong)matrix * n_columns * padded / 4;
    for (uint first = 8 * LOCAL_ID; first < padded; first += 8 * GROUP_SIZE) {
        float8 values = 0;
        if (first < k) values = ordered_values(src, src_strides, chains, at, first, k) * gain;
        FOR_EACH(side, 2) store_src1(dst, layout, column, first + 4 * side, side ? values.hi : values.lo);
    }
}
