// Any weights times 1 to 8 float columns, with any strides. A group has ROWS rows: one, or one a sub-group.
#include "constants.h"
FORMATS(float, quantized);
#include "matmul/mul_mat.h"
#include "common/reduce.h"
#include "quant/dequantize.h"

#define MAX_COLUMNS 8
#define ROW_ITEMS (GROUP_SIZE / ROWS)

KERNEL mat_vec_float(PRODUCT_PARAMETERS) {
    local float slots[MAX_COLUMNS][REDUCTION_SLOTS];

    const Matrices matrices = LOCATE_MATRICES();
    const uint row_index = (uint)get_group_id(0) * ROWS + LOCAL_ID / ROW_ITEMS;
    const Row row = matrix_row(weights + matrices.weights, weight_strides, min(row_index, size.y - 1), REORDERED);
    const uint length = matrices.has_expert ? size.x : 0;

    float sums[MAX_COLUMNS] = {0};
#pragma unroll 2
    for (uint first = LOCAL_ID % ROW_ITEMS * 8; first < length; first += 8 * ROW_ITEMS) {
        const float8 a = row_values(row, first, length, SOURCE_TYPE, SOURCE_WIDE);
        FOR_EACH(column, COLUMNS) {
            const float8 b = load8(input + matrices.input + column * input_strides.y, input_strides.x, first,
                                        length, SECOND_TYPE, SECOND_WIDE);
            sums[column] = add_dot4(a.hi, b.hi, add_dot4(a.lo, b.lo, sums[column]));
        }
    }
    FOR_EACH(column, COLUMNS) {
        const float sum = ROWS == 1 ? group_sum(sums[column], slots[column]) : sub_group_sum(sums[column]);
        if (LOCAL_ID % ROW_ITEMS == 0 && row_index < size.y)
            result[matrices.result + (ulong)column * size.w + row_index] =
                sum + bias_at(bias, bias_stride, row_index, column);
    }
}
