// Any weights times any number of float columns, with any strides: the product that takes all the others leave.
// A group of 256 computes a 64 x 64 tile, and each item 4 x 4 of it.
#include "constants.h"
FORMATS(float, quantized);
#include "matmul/columns.h"
#include "quant/dequantize.h"

#define TILE 64
#define STEP 32

INLINE void store_transposed(local float4 (*tile)[TILE / 4], uint depth, uint line, float8 values) {
    const float each[8] = {values.s0, values.s1, values.s2, values.s3, values.s4, values.s5, values.s6, values.s7};
    local float *to = (local float *)tile + (depth * TILE + line);
    FOR_EACH(i, 8) to[i * TILE] = each[i];
}

KERNEL mat_mat_float(PRODUCT_PARAMETERS) {
    local float4 weight_tile[STEP][TILE / 4], input_tile[STEP][TILE / 4];

    const Columns tile = LOCATE_COLUMNS(get_group_id(2), TILE);
    if (INDEXED && !tile.count) return;
    const Matrices matrices = tile.matrices;
    const uint first_row = (uint)get_group_id(0) * TILE, length = matrices.has_expert ? size.x : 0;
    const uint line = LOCAL_ID % TILE, depth = strip_id() / (TILE / 16) * 8;
    const Row row = matrix_row(weights + matrices.weights, weight_strides, min(first_row + line, size.y - 1), REORDERED);
    const ConstBytes column = input + input_offset(tile, line, input_strides, batch);

    const uint row_four = LOCAL_ID % 16, column_four = strip_id();
    float4 sums[4] = {(float4)0, (float4)0, (float4)0, (float4)0};
    for (uint start = 0; start < length; start += STEP) {
        // One operand after the other, since small registers cannot hold both beside the sums.
        const bool is_inside = start + depth < size.x;
        float8 values = 0;
        if (is_inside) values = row_values(row, start + depth, size.x, SOURCE_TYPE, SOURCE_WIDE);
        barrier(CLK_LOCAL_MEM_FENCE);
        store_transposed(weight_tile, depth, line, values);
        if (is_inside) values = load8(column, input_strides.x, start + depth, size.x, SECOND_TYPE, SECOND_WIDE);
        store_transposed(input_tile, depth, line, values);
        barrier(CLK_LOCAL_MEM_FENCE);
        // Unrolled whole, this spills on the chips with small registers.
        NO_UNROLL for (uint batch = 0; batch < STEP; batch += 8) FOR_EACH(k, 8) {
            const float4 rows = (weight_tile[batch] + row_four)[k * TILE / 4];
            const float4 columns = (input_tile[batch] + column_four)[k * TILE / 4];
            sums[0] += rows * columns.x;
            sums[1] += rows * columns.y;
            sums[2] += rows * columns.z;
            sums[3] += rows * columns.w;
        }
    }

    UNROLL for (uint c = 0; c < 4; c++) {
        const uint out_column = result_column(tile, 4 * column_four + c), out_row = first_row + 4 * row_four;
        global float *out = result + matrices.result + (ulong)out_column * size.w + out_row;
        const float each[4] = {sums[c].x, sums[c].y, sums[c].z, sums[c].w};
        FOR_EACH(r, 4) {
            if (4 * column_four + c < tile.count && out_row + r < size.y)
                out[r] = each[r] + bias_at(bias, bias_stride, out_row + r, out_column);
        }
    }
}
