// The body of the kernels that take one matmul of quantized weights with a few columns.
#include "matmul/mul_mat_vec_q.h"

FORMATS(quantized);

KERNEL KERNEL_NAME(WEIGHTS(src0), SRC(src1), global float *dst, MUL_MAT_SHAPE, MUL_MAT_BATCH, CHAINS) {
    DECLARE_CHAINS;
    local float4 slm[SLM_VECTORS];

    const uint2 group = tile_and_matrix(HAS_SEVERAL_TOKENS);
    const uint first_row = group.x * ROWS, matrix = group.y;
    const Operands operands = LOCATE_OPERANDS(matrix, src0_strides);
    const Block row = first_block(src0 + operands.src0, src0_strides.y, clamped_row(first_row, n_rows), REORDERED);

    float sums[MAX_COLUMNS];
    dot_slices(sums, slm, row, own_slice(), SLICES, operands.has_expert ? k : 0, src1 + operands.src1, OWN_FORMAT,
               LOADS);

    const Output output = {.dst = dst + operands.dst,
                           .dst_stride = dst_stride,
                           .n_rows = n_rows,
                           .n_columns = n_columns,
                           .corner = dst_coordinates(first_row, 0, matrix, ne2)};
    reduce_and_store(slm, sums, output, chains);
}
