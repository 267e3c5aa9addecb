// MUL_MAT and MUL_MAT_ID in F32, of any weights with any number of columns, and with any strides. It takes what all the
// other kernels leave. A group computes a square tile of dst from operands in SLM, and each item 4 rows by
// ITEM_COLUMNS of it.
#include "matmul/columns.h"
#include "quant/dequantize.h"

FORMATS(float, quantized);

CONSTANT(Bool, REORDERED);
CONSTANT(Type, SRC0_TYPE);
CONSTANT(Bool, SRC0_VECTORIZED);
CONSTANT(Type, SRC1_TYPE);
CONSTANT(Bool, SRC1_VECTORIZED);

EXPORT(TILE_SIDE, 64);
#define MAX_ITEM_COLUMNS 8
#define ITEM_COLUMNS (TILE_SIDE * TILE_SIDE / 4 / GROUP_SIZE)
// How much of K a stage has.
#define STAGE_VALUES 32
// How often an item loads eight values of each operand for a stage.
#define LOADS (TILE_SIDE * STAGE_VALUES / 8 / GROUP_SIZE)

// `values` are those from `first` on of one row or column of a stage.
INLINE void store_transposed(local float4 (*stage)[TILE_SIDE / 4], uint first, uint line, float8 values) {
    const float each[8] = {values.s0, values.s1, values.s2, values.s3, values.s4, values.s5, values.s6, values.s7};
    local float *to = (local float *)stage + (first * TILE_SIDE + line);
    FOR_EACH(i, 8) to[i * TILE_SIDE] = each[i];
}

KERNEL mul_mat_f(WEIGHTS(src0), SRC(src1), global float *dst, MUL_MAT_SHAPE, MUL_MAT_BATCH, SORTED_PAIRS,
                 uint k_splits, // above 1, the grid's third dimension splits K, and each split has a matrix of dst
                 CHAINS) {
    DECLARE_CHAINS;
    local float4 src0_stage[STAGE_VALUES][TILE_SIDE / 4], src1_stage[STAGE_VALUES][TILE_SIDE / 4];

    const uint split = k_splits > 1 ? get_group_id(2) : 0, matrix = get_group_id(2) - split;
    const Columns columns = LOCATE_COLUMNS(matrix, TILE_SIDE, src0_strides);
    if (SORTED_BY_EXPERT && !columns.count) return;
    const uint first_row = tile_of_group().x * TILE_SIDE;
    const uint split_values = ((k + STAGE_VALUES - 1) / STAGE_VALUES + k_splits - 1) / k_splits * STAGE_VALUES;
    const uint end = columns.operands.has_expert ? min((split + 1) * split_values, k) : 0;

    // For each stage, an item loads adjacent values of one row and of one column.
    const uint line = LOCAL_ID % TILE_SIDE, first = strip_id() / (TILE_SIDE / 16) * 8 * LOADS;
    const Row row =
        matrix_row(src0 + columns.operands.src0, src0_strides, min(first_row + line, n_rows - 1), REORDERED);
    const ConstBytes column = src1 + src1_offset(columns, line, BATCH, src1_strides);

    const uint row_vector = LOCAL_ID % 16, first_column = strip_id() * ITEM_COLUMNS;
    float4 sums[MAX_ITEM_COLUMNS];
    FOR_EACH(c, ITEM_COLUMNS) sums[c] = 0;
    for (uint start = split * split_values; start < end; start += STAGE_VALUES) {
        // This is `line`, since k is below 2^31. If the compiler knew, it would keep all 16 addresses in registers.
        const uint stage_line = line + (start >> 31);
        // One operand after the other, since small registers cannot hold both beside the sums.
        float8 values[MAX_ITEM_COLUMNS / 4];
        FOR_EACH(i, LOADS) {
            const uint at = start + first + 8 * i;
            values[i] = at < k ? row_values(row, at, k, SRC0_TYPE, SRC0_VECTORIZED) : 0;
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        FOR_EACH(i, LOADS) store_transposed(src0_stage, first + 8 * i, stage_line, values[i]);
        FOR_EACH(i, LOADS) {
            const uint at = start + first + 8 * i;
            if (at < k) values[i] = load8(column, src1_strides.x, at, k, SRC1_TYPE, SRC1_VECTORIZED);
        }
        FOR_EACH(i, LOADS) store_transposed(src1_stage, first + 8 * i, stage_line, values[i]);
        barrier(CLK_LOCAL_MEM_FENCE);
        // Unrolled whole, this spills on the chips with small registers.
        NO_UNROLL for (uint done = 0; done < STAGE_VALUES; done += 8) FOR_EACH(i, 8) {
            const float4 a = (src0_stage[done] + row_vector)[i * TILE_SIDE / 4];
            FOR_EACH(vector, ITEM_COLUMNS / 4) {
                const float4 b = (src1_stage[done] + first_column / 4)[i * TILE_SIDE / 4 + vector];
                FOR_EACH(c, 4) sums[4 * vector + c] += a * b[c];
            }
        }
    }

    dst += columns.operands.dst + (ulong)split * n_columns * dst_stride;
    FOR_EACH(c, ITEM_COLUMNS) {
        const uint own_column = dst_column(columns, first_column + c), own_row = first_row + 4 * row_vector;
        global float *out = dst + (ulong)own_column * dst_stride + own_row;
        const float each[4] = {sums[c].x, sums[c].y, sums[c].z, sums[c].w};
        FOR_EACH(r, 4) {
            const uint4 at = coordinates_in_column(own_row + r, own_column, matrix, ne2);
            if (first_column + c < columns.count && at.x < n_rows) out[r] = chain_at(chains, 0, at, each[r]);
        }
    }
}
