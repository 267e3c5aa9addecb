// What the kernels of MUL_MAT and MUL_MAT_ID share. src0 is the weights, and each column of src1 is one token's
// activations. The grid is (row tiles, column tiles, matrices), though prefill takes the tiles in another order.
// Chain 0 is the epilogue.
#ifndef MUL_MAT_H
#define MUL_MAT_H
#include "elementwise/chain.h"
#include "quant/weights.h"

// Up to this many columns, as in decode, a matmul is bound by reading its weights, and a `mul_mat_vec` kernel takes it.
EXPORT(MAX_VEC_COLUMNS, 8);

// Of one matrix of dst. A launch may take only some of its rows, so `dst_stride` may be more than `n_rows`.
#define MUL_MAT_SHAPE GROUP(MulMatShape, shape, uint k, uint n_rows, uint n_columns, uint dst_stride)

// Which matrices of src0 and src1 make each one of dst.
//   ne2, ne12   the sizes of dst and src1 in dimension 2
//   r2, r3      how many matrices of dst share one of src0, in dimensions 2 and 3
//   ids         for MUL_MAT_ID, each matrix's expert. Dimension 2 is then the slot, and 3 the token
#define MUL_MAT_BATCH \
    GROUP(MulMatBatch, batch, uint ne2, uint ne12, uint r2, uint r3, NULLABLE global const int *restrict ids, \
          uint ids_slot_stride, uint ids_token_stride, uint n_experts)

// The parameters of MUL_MAT_BATCH, for functions.
typedef struct {
    uint ne2, ne12, r2, r3;
    global const int *ids;
    uint ids_slot_stride, ids_token_stride, n_experts;
} Batch;

#define BATCH ((Batch){ne2, ne12, r2, r3, ids, ids_slot_stride, ids_token_stride, n_experts})

typedef struct {
    ulong src0, src1; // offsets in bytes
    ulong dst;        // in floats; found here, since after the main loop its factors would cost registers
    bool has_expert;  // false for an id that names none, whose result is zero
} Operands;

INLINE Operands locate_operands(uint matrix, Batch batch, Strides src0_strides, Strides src1_strides, uint n_columns,
                                uint dst_stride) {
    // Most matmuls have one matrix, and so save the divisions.
    if (!matrix && !batch.ids) return (Operands){0, 0, 0, true};

    const uint i3 = matrix / batch.ne2, i2 = matrix - i3 * batch.ne2;
    Operands found = {.src1 = i2 % batch.ne12 * src1_strides.z + i3 * src1_strides.w,
                      .dst = (ulong)matrix * n_columns * dst_stride,
                      .has_expert = true};
    if (batch.ids) {
        const uint expert = batch.ids[i2 * batch.ids_slot_stride + i3 * batch.ids_token_stride];
        found.has_expert = expert < batch.n_experts;
        found.src0 = found.has_expert ? expert * src0_strides.z : 0;
    } else {
        found.src0 = i2 / batch.r2 * src0_strides.z + i3 / batch.r3 * src0_strides.w;
    }
    return found;
}

// With the kernel's own parameters.
#define LOCATE_OPERANDS(matrix, src0_strides) \
    locate_operands(matrix, BATCH, src0_strides, src1_strides, n_columns, dst_stride)

// A decode group's tile of rows, and its matrix. Groups start in the order of their ids. With several tokens, those go
// across the matrices before they go down the rows, so that tokens with the same expert find its weights in L2.
INLINE uint2 tile_and_matrix(bool has_several_tokens) {
    const uint tile = get_group_id(0), matrix = get_group_id(2), n_matrices = get_num_groups(2);
    if (!has_several_tokens) return (uint2)(tile, matrix);
    const uint index = matrix * (uint)get_num_groups(0) + tile, own_tile = index / n_matrices;
    return (uint2)(own_tile, index - own_tile * n_matrices);
}

INLINE uint4 dst_coordinates(uint row, uint column, uint matrix, uint ne2) {
    return (uint4)(row, column, matrix % ne2, matrix / ne2);
}

#endif
