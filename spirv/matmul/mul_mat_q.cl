// MUL_MAT and MUL_MAT_ID of quantized weights in prefill, with integer dot products, for chips without matrix units.
// An item unpacks its own rows in registers, and uses each sub-block for all of the group's columns. The group stages
// those in SLM.
#include "matmul/columns.h"
#include "matmul/vec_dot.h"

FORMATS(quantized);

CONSTANT(Bool, REORDERED);
TUNED_CONSTANT(uint, ITEM_ROWS);
TUNED_CONSTANT(uint, COLUMNS);

EXPORT(MAX_ITEM_ROWS, 2);
EXPORT(MAX_COLUMNS, 32);

// A stage is this many Q8_1 blocks of each column. They are copied as `uint4`s.
#define STAGE_BLOCKS 8
#define BLOCK_VECTORS (Q8_1_BYTES / 16)
#define STAGE_VECTORS (STAGE_BLOCKS * BLOCK_VECTORS)

KERNEL mul_mat_q(WEIGHTS(src0), SRC(src1), global float *dst, MUL_MAT_SHAPE, MUL_MAT_BATCH, SORTED_PAIRS, CHAINS) {
    DECLARE_CHAINS;
    local uint4 stage[MAX_COLUMNS * STAGE_VECTORS];
    local uint column_starts[MAX_COLUMNS];

    const uint matrix = get_group_id(2);
    const Columns columns = LOCATE_COLUMNS(matrix, COLUMNS, src0_strides);
    if (SORTED_BY_EXPERT && !columns.count) return;
    if (LOCAL_ID < COLUMNS)
        column_starts[LOCAL_ID] = src1_offset(columns, LOCAL_ID, BATCH, src1_strides) / sizeof(uint4);
    const uint first_row = tile_of_group().x * GROUP_SIZE * ITEM_ROWS + LOCAL_ID;
    const uint n_sub_blocks = columns.operands.has_expert ? k / SUB_BLOCK_VALUES : 0;
    const uint column_vectors = n_sub_blocks * BLOCK_VECTORS;
    global const uint4 *vectors = (global const uint4 *)src1;

    Block rows[MAX_ITEM_ROWS];
    FOR_EACH(r, ITEM_ROWS) {
        // The lanes of a strip share one address, which saves registers.
        const uint strip = strip_id() * STRIP_ROWS;
        const uint row = (tile_of_group().x * ITEM_ROWS + r) * GROUP_SIZE + (REORDERED ? strip : LOCAL_ID);
        rows[r] = first_block(src0 + columns.operands.src0, src0_strides.y, min(row, n_rows - 1), REORDERED);
        if (REORDERED) rows[r].strip_row = LOCAL_ID % STRIP_ROWS;
    }

    float sums[MAX_ITEM_ROWS][MAX_COLUMNS];
    FOR_EACH(r, ITEM_ROWS)
        FOR_EACH(column, COLUMNS) sums[r][column] = 0;

    for (uint start = 0; start < n_sub_blocks; start += STAGE_BLOCKS) {
        barrier(CLK_LOCAL_MEM_FENCE);
        // A 32-bit counter would spill on Tiger Lake.
        for (ushort i = LOCAL_ID; i < COLUMNS * STAGE_VECTORS; i += GROUP_SIZE) {
            const uint vector = min(start * BLOCK_VECTORS + i % STAGE_VECTORS, column_vectors - 1);
            stage[i] = vectors[column_starts[i / STAGE_VECTORS] + vector];
        }
        barrier(CLK_LOCAL_MEM_FENCE);

        NO_UNROLL for (uint index = start; index < min(start + STAGE_BLOCKS, n_sub_blocks); index++) {
            SubBlock weights[MAX_ITEM_ROWS];
            FOR_EACH(r, ITEM_ROWS) weights[r] = unpack(nth_block(rows[r], index / SUB_BLOCKS), index % SUB_BLOCKS);
            local const BlockQ8_1 *staged = (local const BlockQ8_1 *)stage + (index - start);
            FOR_EACH(column, COLUMNS) {
                const BlockQ8_1 activations = staged[column * STAGE_BLOCKS];
                FOR_EACH(r, ITEM_ROWS) {
                    sums[r][column] = add_vec_dot(FORMAT_OF(FORMAT), weights[r], activations, sums[r][column], false);
                }
            }
        }
    }

    FOR_EACH(c, COLUMNS)
        FOR_EACH(r, ITEM_ROWS) {
            const uint column = dst_column(columns, c), row = first_row + r * GROUP_SIZE;
            const uint4 at = coordinates_in_column(row, column, matrix, ne2);
            if (c < columns.count && row < n_rows)
                dst[columns.operands.dst + (ulong)column * dst_stride + row] = chain_at(chains, 0, at, sums[r][c]);
        }
}
