// What the product kernels share: their parameters, and which matrices a work-group multiplies.
// The grid is (row tiles, column tiles, matrices).
#ifndef MUL_MAT_H
#define MUL_MAT_H
#include "common/tensor.h"

// size:    values in a row, rows, columns, and the result's distance between columns
// batch:   the result's and the input's size in dimension 2, then how many matrices share weights in dimensions 2 and 3
// routing: the ids' strides in dimensions 2 and 3 of the result, and the number of experts; `ids` may be null
// bias:  null, or what is added to the result, with its distance between columns
#define PRODUCT_PARAMETERS                                                                                             \
    ConstBytes restrict weights, Strides weight_strides, ConstBytes restrict input, Strides input_strides, global float *result, uint4 size,     \
        uint4 batch, global const int *restrict ids, uint4 routing, global const float *bias, uint bias_stride

typedef struct {
    ulong weights, input, result; // offsets
    bool has_expert;              // without one, the result is zero
} Matrices;

INLINE Matrices locate_matrices(uint matrix, Strides weight_strides, Strides input_strides, uint4 size, uint4 batch,
                                global const int *ids, uint4 routing) {
    if (!matrix && !ids) return (Matrices){0, 0, 0, true};
    const uint outer = matrix / batch.x, inner = matrix - outer * batch.x;
    Matrices found = {0, inner % batch.y * input_strides.z + outer * input_strides.w, (ulong)matrix * size.z * size.w,
                      true};
    if (ids) {
        const uint expert = ids[inner * routing.x + outer * routing.y];
        found.has_expert = expert < routing.z;
        found.weights = found.has_expert ? expert * weight_strides.z : 0;
    } else {
        found.weights = inner / batch.z * weight_strides.z + outer / batch.w * weight_strides.w;
    }
    return found;
}

INLINE float bias_at(global const float *bias, uint stride, uint row, uint column) {
    return bias ? bias[(ulong)column * stride + row] : 0;
}

#define LOCATE_MATRICES() locate_matrices(get_group_id(2), weight_strides, input_strides, size, batch, ids, routing)

#endif
