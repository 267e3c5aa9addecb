// A step of MUL_MAT and MUL_MAT_ID on the matrix units: converts src1 to F16 or BF16, and may first compute it, as the
// fusion with a UNARY or GLU. A group takes one column, and for F16 gives it a gain of its own.
// A group must have no more sub-groups than a sub-group has lanes.
#include "common/reduce.h"
#include "common/tensor.h"
#include "elementwise/functions.h"
#include "matmul/src1_f16.h"

CONSTANT(Type, SRC_TYPE);
CONSTANT(Bool, VECTORIZED);
CONSTANT(Type, DST_TYPE);
// See `permuted_index`.
CONSTANT(uint, LANE_VALUES);
// With a function, the column is its result, and is stored in no other form.
CONSTANT(Function, ACTIVATION);
CONSTANT(Bool, HAS_SECOND_SRC);
CONSTANT(Bool, SORTED_BY_EXPERT);

INLINE uint2 to_dst_type(float4 values) {
    if (DST_TYPE == TYPE_F16) return (uint2)(pack_halves(values.x, values.y), pack_halves(values.z, values.w));
    return (uint2)(to_16_bits(values.x, TYPE_BF16) | to_16_bits(values.y, TYPE_BF16) << 16,
                   to_16_bits(values.z, TYPE_BF16) | to_16_bits(values.w, TYPE_BF16) << 16);
}

INLINE float8 column_values(ConstBytes src, ConstBytes second_src, ulong step, uint first, uint k, float4 parameters) {
    const float8 x = load8(src, step, first, k, SRC_TYPE, VECTORIZED);
    if (ACTIVATION == FUNCTION_NONE) return x;
    const float8 y = HAS_SECOND_SRC ? load8(second_src, step, first, k, SRC_TYPE, VECTORIZED) : 0;
    return (float8)(apply4(ACTIVATION, x.lo, y.lo, parameters), apply4(ACTIVATION, x.hi, y.hi, parameters));
}

KERNEL src1_to_f16(SRC(src), OPTIONAL_SRC(second_src), float4 activation_parameters,
                   NULLABLE global const uint *restrict sorted_order, // from `expert_sort`
                   global uint2 *dst,
                   global float *scales, // the inverse of each column's gain
                   uint k,
                   uint n_columns, // of one matrix
                   uint ne12,      // src's size in dimension 2, which may be repeated over the slots
                   Extent groups   // (1, the other three sizes of the matmul's dst)
) {
    local float slots[REDUCTION_SLOTS];

    const uint group = get_group_id(0), matrix = group / n_columns, column = group - matrix * n_columns;
    uint4 at = unravel(SORTED_BY_EXPERT ? sorted_order[group] : group, groups);
    at.z %= ne12;
    const ConstBytes x = src + row_offset(at, src_strides), y = second_src + row_offset(at, second_src_strides);

    float gain = 1;
    if (DST_TYPE == TYPE_F16) {
        float4 maxima = 0;
        for (uint first = 8 * LOCAL_ID; first < k; first += 8 * GROUP_SIZE) {
            const float8 magnitudes = fabs(column_values(x, y, src_strides.x, first, k, activation_parameters));
            maxima = fmax(maxima, fmax(magnitudes.lo, magnitudes.hi));
        }
        gain = f16_gain(group_max(fmax(fmax(maxima.x, maxima.y), fmax(maxima.z, maxima.w)), slots));
    }
    if (LOCAL_ID == 0) scales[group] = inverse_power(gain);

    const uint padded = (k + STAGE_VALUES - 1) / STAGE_VALUES * STAGE_VALUES;
    dst += (ulong)matrix * n_columns * padded / 4;
    for (uint first = 8 * LOCAL_ID; first < padded; first += 8 * GROUP_SIZE) {
        float8 values = 0;
        if (first < k) values = column_values(x, y, src_strides.x, first, k, activation_parameters) * gain;
        FOR_EACH(side, 2) {
            const uint index = permuted_index(first + 4 * side, LANE_VALUES),
                       line = index / LINE_VALUES * n_columns + column;
            dst[(line * LINE_VALUES + index % LINE_VALUES) / 4] = to_dst_type(side ? values.hi : values.lo);
        }
    }
}
