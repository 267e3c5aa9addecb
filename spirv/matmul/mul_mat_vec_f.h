// What the decode kernels in floats share. A group has one row of weights, or one for each sub-group.
#ifndef MUL_MAT_VEC_F_H
#define MUL_MAT_VEC_F_H
#include "common/reduce.h"
#include "matmul/mul_mat.h"
#include "quant/dequantize.h"

CONSTANT(Bool, REORDERED);
CONSTANT(Bool, SRC0_VECTORIZED);
CONSTANT(Type, SRC1_TYPE);
CONSTANT(Bool, SRC1_VECTORIZED);
CONSTANT(uint, ROWS);
CONSTANT(uint, COLUMNS);

#define ROW_ITEMS (GROUP_SIZE / ROWS)

// Adds this item's share of the dot products of `n_rows` rows with each column of src1.
INLINE void add_dots(float (*sums)[MAX_VEC_COLUMNS], const Row *rows, uint n_rows, Type type, uint length,
                     ConstBytes src1, Strides src1_strides) {
#pragma unroll 2
    for (uint first = LOCAL_ID % ROW_ITEMS * 8; first < length; first += 8 * ROW_ITEMS) {
        float8 weights[2];
        FOR_EACH(r, n_rows) weights[r] = row_values(rows[r], first, length, type, SRC0_VECTORIZED);
        FOR_EACH(column, COLUMNS) {
            const ConstBytes activations = src1 + column * src1_strides.y;
            const float8 b = load8(activations, src1_strides.x, first, length, SRC1_TYPE, SRC1_VECTORIZED);
            FOR_EACH(r, n_rows) {
                sums[r][column] = add_dot4(weights[r].hi, b.hi, add_dot4(weights[r].lo, b.lo, sums[r][column]));
            }
        }
    }
}

// The first of a row's items each finish one column. Those get the row's total for their column. Every item must take
// part.
INLINE float total_of_own_column(const float *sums, local float (*slots)[REDUCTION_SLOTS]) {
    float own = 0;
    FOR_EACH(column, COLUMNS) {
        const float total = ROWS == 1 ? group_sum(sums[column], slots[column]) : sub_group_sum(sums[column]);
        if (LOCAL_ID % ROW_ITEMS == column) own = total;
    }
    return own;
}

#endif
