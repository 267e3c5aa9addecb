// Quantized weights times many quantized columns. An item unpacks its own ROWS rows in registers, and uses each unit
// for COLUMNS columns, which the group shares through SLM.
#include "constants.h"
FORMATS(quantized);
#include "matmul/columns.h"
#include "matmul/vec_dot.h"

#define MAX_ROWS 2
#define MAX_COLUMNS 32
#define STAGE_UNITS 8
#define ACTIVATION_VECTORS 3
#define STAGE_VECTORS (STAGE_UNITS * ACTIVATION_VECTORS)

KERNEL mat_mat(PRODUCT_PARAMETERS) {
    local uint4 stage[MAX_COLUMNS * STAGE_VECTORS];
    local uint column_starts[MAX_COLUMNS];

    const Columns columns = LOCATE_COLUMNS(get_group_id(2), COLUMNS);
    if (INDEXED && !columns.count) return;
    const Matrices matrices = columns.matrices;
    if (LOCAL_ID < COLUMNS) column_starts[LOCAL_ID] = input_offset(columns, LOCAL_ID, input_strides, batch) / sizeof(uint4);
    const uint first_row = (uint)get_group_id(0) * GROUP_SIZE * ROWS + LOCAL_ID;
    const uint units = matrices.has_expert ? size.x / SUB_BLOCK_VALUES : 0, column_vectors = units * ACTIVATION_VECTORS;
    global const uint4 *vectors = (global const uint4 *)input;

    Block rows[MAX_ROWS];
    FOR_EACH(r, ROWS) {
        // The lanes of a strip share one address, which saves registers.
        const uint strip = strip_id() * STRIP_ROWS;
        const uint row = ((uint)get_group_id(0) * ROWS + r) * GROUP_SIZE + (REORDERED ? strip : LOCAL_ID);
        rows[r] = first_block(weights + matrices.weights, weight_strides.y, min(row, size.y - 1), REORDERED);
        if (REORDERED) rows[r].strip_row = LOCAL_ID % STRIP_ROWS;
    }

    float sums[MAX_ROWS][MAX_COLUMNS];
    FOR_EACH(r, ROWS) FOR_EACH(column, COLUMNS) sums[r][column] = 0;

    for (uint start = 0; start < units; start += STAGE_UNITS) {
        barrier(CLK_LOCAL_MEM_FENCE);
        // A 32-bit counter would spill on Tiger Lake.
        for (ushort i = LOCAL_ID; i < COLUMNS * STAGE_VECTORS; i += GROUP_SIZE) {
            const uint vector = min(start * ACTIVATION_VECTORS + i % STAGE_VECTORS, column_vectors - 1);
            stage[i] = vectors[column_starts[i / STAGE_VECTORS] + vector];
        }
        barrier(CLK_LOCAL_MEM_FENCE);

        NO_UNROLL for (uint unit = start; unit < min(start + STAGE_UNITS, units); unit++) {
            SubBlock unpacked[MAX_ROWS];
            FOR_EACH(r, ROWS) unpacked[r] = unpack(nth_block(rows[r], unit / SUB_BLOCKS), unit % SUB_BLOCKS);
            local const BlockQ8_1 *staged = (local const BlockQ8_1 *)stage + (unit - start);
            FOR_EACH(column, COLUMNS) {
                const BlockQ8_1 activation = staged[column * STAGE_UNITS];
                FOR_EACH(r, ROWS) sums[r][column] = add_vec_dot(FORMAT_OF(FORMAT), unpacked[r], activation, sums[r][column], FLOAT_DOT);
            }
        }
    }

    FOR_EACH(c, COLUMNS) FOR_EACH(r, ROWS) {
        const uint column = result_column(columns, c), row = first_row + r * GROUP_SIZE;
        if (c < columns.count && row < size.y)
            result[matrices.result + (ulong)column * size.w + row] =
                sums[r][c] + bias_at(bias, bias_stride, row, column);
    }
}
