// The body of the kernels that take one matmul in half floats on the matrix units.
#include "matmul/mul_mat_xmx.h"

#ifdef SRC0_IS_PATCHES
#define SRC0_PARAMETERS SRC(src0), PATCH_LAYOUT, uint first_patch
#else
CONSTANT(Type, SRC0_TYPE);
#define SRC0_PARAMETERS WEIGHTS(src0)
#endif

KERNEL KERNEL_NAME(SRC0_PARAMETERS, SRC(src1), global float *dst, MUL_MAT_SHAPE, MUL_MAT_BATCH, SORTED_PAIRS,
                   global const float *restrict src1_scales,
                   OPTIONAL_SRC(row_gains),                            // of quantized weights, and indexed as they are
                   NULLABLE global const float *restrict src0_abs_max, // if F16 weights have the gain for this already
                   K_SPLITS, CHAINS) {
    DECLARE_CHAINS;
    local uint4 slm[SLM_VECTORS];

    const uint split = own_split(k_splits), matrix = get_group_id(2) - split;
    const Columns columns = LOCATE_COLUMNS(matrix, COLUMNS, src0_strides);
    if (SORTED_BY_EXPERT && !columns.count) return;
    const uint first_row = tile_of_group().x * GROUP_ROWS + sub_group_id() * SUB_GROUP_ROWS;
    uint2 stages = own_stages(k, k_splits);
    if (!columns.operands.has_expert) stages.y = 0;

    const Src1Lines lines = {src1 + columns.operands.src1, stages_of(k), n_columns, columns.first};
    // src1 has a scale for each column of each of its matrices.
    const ulong earlier_columns = columns.operands.src1 / (2 * STAGE_VALUES * stages_of(k));
    const Output output = {.dst = dst + columns.operands.dst + (ulong)split * n_columns * dst_stride,
                           .dst_stride = dst_stride,
                           .first_row = first_row,
                           .n_rows = n_rows,
                           .matrix = matrix,
                           .ne2 = ne2,
                           .scales = src1_scales + earlier_columns + columns.first,
                           .columns = columns};
    const float gain = src0_abs_max ? f16_gain(*src0_abs_max) : 1;

#ifdef SRC0_IS_PATCHES
    RowTile rows[MAX_ROW_TILES];
    FOR_EACH(t, ROW_TILES)
        rows[t] = patch_tile(src0, first_patch + first_row + t * TILE_ROWS, first_patch + n_rows - 1, gain, positions,
                             position_strides, runs, run_strides);
    multiply_and_store(TYPE_F16, rows, lines, stages, output, chains, slm);
#else
    const Src0 weights = {.matrix = src0 + columns.operands.src0,
                          .value_stride = src0_strides.x,
                          .row_stride = src0_strides.y,
                          .n_rows = n_rows,
                          .k = k,
                          .row_gains = row_gains + LOCATE_COLUMNS(matrix, COLUMNS, row_gains_strides).operands.src0,
                          .gain = gain};
    multiply_weights(SRC0_TYPE, weights, lines, stages, output, chains, slm);
#endif
}
