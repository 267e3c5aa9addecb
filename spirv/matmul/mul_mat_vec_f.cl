// MUL_MAT and MUL_MAT_ID in F32, of any weights with a few columns, and with any strides.
#include "common/reduce.h"
#include "matmul/mul_mat.h"
#include "quant/dequantize.h"

FORMATS(float, quantized);

CONSTANT(Bool, REORDERED);
CONSTANT(Type, SRC0_TYPE);
CONSTANT(Bool, SRC0_VECTORIZED);
CONSTANT(Type, SRC1_TYPE);
CONSTANT(Bool, SRC1_VECTORIZED);
// A group has one row, or one for each sub-group.
CONSTANT(uint, ROWS);
CONSTANT(uint, COLUMNS);

#define ROW_ITEMS (GROUP_SIZE / ROWS)

KERNEL mul_mat_vec_f(WEIGHTS(src0), SRC(src1), global float *dst, BIAS(bias), MUL_MAT_SHAPE, MUL_MAT_BATCH) {
    local float slots[MAX_VEC_COLUMNS][REDUCTION_SLOTS];

    const uint row_index = (uint)get_group_id(0) * ROWS + LOCAL_ID / ROW_ITEMS, matrix = get_group_id(2);
    const Operands operands = LOCATE_OPERANDS(matrix, src0_strides);
    const Row row = matrix_row(src0 + operands.src0, src0_strides, min(row_index, n_rows - 1), REORDERED);
    const uint length = operands.has_expert ? k : 0;

    float sums[MAX_VEC_COLUMNS] = {0};
#pragma unroll 2
    for (uint first = LOCAL_ID % ROW_ITEMS * 8; first < length; first += 8 * ROW_ITEMS) {
        const float8 a = row_values(row, first, length, SRC0_TYPE, SRC0_VECTORIZED);
        FOR_EACH(column, COLUMNS) {
            const ConstBytes activations = src1 + operands.src1 + column * src1_strides.y;
            const float8 b = load8(activations, src1_strides.x, first, length, SRC1_TYPE, SRC1_VECTORIZED);
            sums[column] = add_dot4(a.hi, b.hi, add_dot4(a.lo, b.lo, sums[column]));
        }
    }

    dst += operands.dst;
    FOR_EACH(column, COLUMNS) {
        const float sum = ROWS == 1 ? group_sum(sums[column], slots[column]) : sub_group_sum(sums[column]);
        if (LOCAL_ID % ROW_ITEMS == 0 && row_index < n_rows)
            dst[(ulong)column * dst_stride + row_index] = sum + bias_at(bias, bias_stride, row_index, column);
    }
}
