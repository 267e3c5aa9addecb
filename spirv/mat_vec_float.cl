// Any weights times 1 to 8 float columns, with any strides. A sub-group takes one row.
// Formats: float, quantized
#include "product.h"
#include "rows.h"

#define MAX_COLUMNS 8

KERNEL mat_vec_float(PRODUCT_PARAMETERS) {
    const Matrices matrices = LOCATE_MATRICES();
    const uint row_index = global_item() / SUB_GROUP;
    const Row row = matrix_row(weights + matrices.weights, weight_strides, min(row_index, size.y - 1), INTERLEAVED);
    const uint length = matrices.has_expert ? size.x : 0;

    float sums[MAX_COLUMNS] = {0};
#pragma unroll 2
    for (uint first = 8 * LANE; first < length; first += 8 * SUB_GROUP) {
        const float8 a = row_values(row, first, length, SOURCE_TYPE, SOURCE_WIDE);
        FOR_EACH(column, COLUMNS, MAX_COLUMNS) {
            const float8 b = load_eight(input + matrices.input + column * input_strides.y, input_strides.x, first,
                                        length, SECOND_TYPE, SECOND_WIDE);
            sums[column] = add_dot4(a.hi, b.hi, add_dot4(a.lo, b.lo, sums[column]));
        }
    }
    FOR_EACH(column, COLUMNS, MAX_COLUMNS) {
        const float sum = lane_sum(sums[column]);
        if (LANE == 0 && row_index < size.y) result[matrices.result + (ulong)column * size.w + row_index] = sum;
    }
}
