// Rows of F16 or BF16 as operands of the matrix units, which multiply them as they are.
#ifndef XMX_FLOATS_H
#define XMX_FLOATS_H
#include "common/matrix.h"

#define IS_BF16(type) (type == TYPE_BF16)
#define HAS_LARGE_BLOCKS(type) false
typedef uint16 StepWeights;

INLINE Fragment fragment_of(Type type, const StepWeights *weights, const float *gains, uint index) {
    Fragment fragment;
    FOR_EACH(r, LANE_ROWS)
        FOR_EACH(i, PART) fragment[r * PART + i] = weights[r][index * PART + i];
    return fragment;
}

#endif
