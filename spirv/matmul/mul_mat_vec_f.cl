// MUL_MAT and MUL_MAT_ID in F32, of any weights with any strides, a few columns at a time.
#include "matmul/mul_mat_vec_f.h"

FORMATS(float, quantized);

CONSTANT(Type, SRC0_TYPE);
// Whether src0 is the gate of a feed-forward layer, and the epilogue's second input is the product with `up`.
CONSTANT(Bool, HAS_UP);

KERNEL mul_mat_vec_f(WEIGHTS(src0), WEIGHTS(up), // with the same type and strides
                     SRC(src1), global float *dst, MUL_MAT_SHAPE, MUL_MAT_BATCH, CHAINS) {
    DECLARE_CHAINS;
    local float slots[2][MAX_VEC_COLUMNS][REDUCTION_SLOTS];

    const uint row_index = (uint)get_group_id(0) * ROWS + LOCAL_ID / ROW_ITEMS, matrix = get_group_id(2);
    const Operands operands = LOCATE_OPERANDS(matrix, src0_strides);
    const Row rows[2] = {matrix_row(src0 + operands.src0, src0_strides, min(row_index, n_rows - 1), REORDERED),
                         matrix_row(up + operands.src0, src0_strides, min(row_index, n_rows - 1), REORDERED)};

    // The last tile moves back until it is whole, and stores only the columns that no other does.
    const uint first_stored = (uint)get_group_id(1) * COLUMNS, first_column = min(first_stored, n_columns - COLUMNS);
    src1 += operands.src1 + first_column * src1_strides.y;

    float sums[2][MAX_VEC_COLUMNS] = {{0}};
    add_dots(sums, rows, HAS_UP ? 2 : 1, SRC0_TYPE, operands.has_expert ? k : 0, src1, src1_strides);

    const float total = total_of_own_column(sums[0], slots[0]);
    const float up_total = HAS_UP ? total_of_own_column(sums[1], slots[1]) : 0;
    const uint column = first_column + LOCAL_ID % ROW_ITEMS;
    if (column < first_stored || column >= first_column + COLUMNS || row_index >= n_rows) return;
    Loaded loaded;
    load_operands(&loaded, chains, 0, dst_coordinates(row_index, column, matrix, ne2), false);
    dst[operands.dst + (ulong)column * dst_stride + row_index] =
        run_steps(chains, 0, loaded.values[0], total, up_total);
}
