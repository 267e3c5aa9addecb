// MUL_MAT and MUL_MAT_ID of quantized weights with a few columns, as in decode, and the ADD of a bias or residual.
#include "matmul/mul_mat_vec_q.h"

FORMATS(quantized);

KERNEL mul_mat_vec_q(WEIGHTS(src0), SRC(src1), global float *dst, BIAS(bias), MUL_MAT_SHAPE, MUL_MAT_BATCH) {
    local float4 slm[SLM_VECTORS];

    const uint first_row = (uint)get_group_id(0) * ROWS, matrix = get_group_id(2);
    const Operands operands = LOCATE_OPERANDS(matrix, src0_strides);
    const Block row =
        first_block(src0 + operands.src0, src0_strides.y, min(first_row + own_row(), n_rows - 1), REORDERED);

    float sums[MAX_VEC_COLUMNS];
    dot_slice(sums, row, own_slice(), SLICES, operands.has_expert ? k : 0, src1 + operands.src1, false);

    const Output output = {.dst = dst + operands.dst,
                           .dst_stride = dst_stride,
                           .bias = bias,
                           .bias_stride = bias_stride,
                           .first_row = first_row,
                           .n_rows = n_rows};
    reduce_and_store(slm, sums, output);
}
