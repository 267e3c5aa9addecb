// The fusion of an MoE layer's down MUL_MAT_ID with the MUL and ADDs that sum a token's weighted experts, in decode.
// The grid is (row tiles, 1, tokens). A group's slices take turns among the token's experts, so that the reduction over
// slices is also that over experts. That needs reordered weights, and COLUMNS of 1.
#include "matmul/mul_mat_vec_q.h"

FORMATS(quantized);

CONSTANT(uint, USED_EXPERTS);

KERNEL mul_mat_vec_q_moe_down(WEIGHTS(src0), SRC(src1),
                              global const float *expert_weights, // for each (slot, token) pair
                              global float *dst,                  // a column for each token
                              BIAS(bias), MUL_MAT_SHAPE, MUL_MAT_BATCH) {
    local float4 slm[SLM_VECTORS];

    const uint first_row = (uint)get_group_id(0) * ROWS, token = get_group_id(2);
    const uint pair = token * USED_EXPERTS + own_slice() % USED_EXPERTS;
    const Operands operands = LOCATE_OPERANDS(pair, src0_strides);
    const Block row =
        first_block(src0 + operands.src0, src0_strides.y, min(first_row + own_row(), n_rows - 1), REORDERED);

    float sums[MAX_VEC_COLUMNS];
    dot_slice(sums, row, own_slice() / USED_EXPERTS, SLICES / USED_EXPERTS, operands.has_expert ? k : 0,
              src1 + operands.src1, false);
    sums[0] *= expert_weights[pair];

    const Output output = {.dst = dst,
                           .dst_stride = dst_stride,
                           .bias = bias,
                           .bias_stride = bias_stride,
                           .first_row = first_row,
                           .n_rows = n_rows,
                           .first_column = token};
    reduce_and_store(slm, sums, output);
}
