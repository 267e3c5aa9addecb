// The body of the kernels that multiply in half floats on the matrix units. A sub-group brings its own rows of src0 to
// its registers as F16, and uses each value for all of the group's columns. Those come from `src1_to_f16`: by 2D block
// loads where the chip has them, and else through SLM.
#include "matmul/columns.h"
#ifdef SRC0_IS_PATCHES
#include "matmul/xmx_patches.h"
#define SRC0_PARAMETERS SRC(src0), PATCH_LAYOUT, uint first_patch
#else
#include "matmul/xmx_weights.h"
#define SRC0_PARAMETERS WEIGHTS(src0)
#endif

USES_MATRIX_UNITS;

_Static_assert(ROW_LANES == ROW_LANES_AT(SUB_GROUP) && HAS_2D_LOADS == (LINE_VALUES_AT(SUB_GROUP) == 32),
               "src1 is written for other matrix units");

TUNED_CONSTANT(uint, SUB_GROUP_ROWS);
TUNED_CONSTANT(uint, COLUMNS);
// Whether the loop loads what it needs next while it multiplies, which takes registers.
TUNED_CONSTANT(Bool, READ_AHEAD);

EXPORT(MAX_COLUMNS, 128);
#define MAX_ROW_TILES 4
#define ROW_TILES (SUB_GROUP_ROWS / TILE_ROWS)

// A `Sums` for every eight columns. Of those, this lane has PART columns of each of its rows.
typedef Sums RowTileSums[MAX_COLUMNS / 8];

// One matrix of src1, and the first of the group's columns in it.
typedef struct {
    ConstBytes lines;
    uint n_stages, n_columns, first_column;
} Src1Lines;

#if HAS_2D_LOADS
#include "matmul/xmx_loop_2d.h"
#else
#include "matmul/xmx_loop_slm.h"
#endif

INLINE uint own_column(uint eight, uint index) { return 8 * eight + LANE_PART * PART + index; }

// Where the sub-group's sums go.
typedef struct {
    global float *dst;
    uint dst_stride, first_row, n_rows, matrix, ne2;
    // The inverse gain of each of the group's columns. It may be read past the last.
    global const float *scales;
    Columns columns;
} Output;

// The epilogue's operands may be dst, so a load that followed a store would have to wait for it. Hence this many
// eights of columns are all computed, without a branch, before any is stored. More would not fit the registers.
#define BATCH_EIGHTS CONST_MIN(COLUMNS / 8, 4)

// Removes the gains from eight columns, and runs the epilogue on them.
INLINE void finish_sums(RowTileSums *sums, uint eight, const RowTile *rows, Output output, const uint *dst_columns,
                        const Chains *chains) {
    FOR_EACH(i, PART) {
        const float scale = output.scales[own_column(eight, i)];
        FOR_EACH(t, ROW_TILES)
            FOR_EACH(r, LANE_ROWS) {
                const uint row = min(output.first_row + t * TILE_ROWS + lane_row(r), output.n_rows - 1);
                const uint4 at = coordinates_in_column(row, dst_columns[i], output.matrix, output.ne2);
                const float sum = sums[t][eight][r * PART + i] * (scale * inverse_power(rows[t].gains[r]));
                sums[t][eight][r * PART + i] = chain_at(chains, 0, at, sum);
            }
    }
}

// With `is_whole`, all the rows and all eight columns exist, and no store needs a test.
INLINE void store_sums(RowTileSums *sums, uint eight, Output output, const uint *dst_columns, bool is_whole) {
    global float *column = output.dst;
    FOR_EACH(i, PART) {
        const bool follows = is_whole && !SORTED_BY_EXPERT && i > 0;
        column = follows ? column + output.dst_stride : output.dst + (ulong)dst_columns[i] * output.dst_stride;
        FOR_EACH(t, ROW_TILES)
            FOR_EACH(r, LANE_ROWS) {
                const uint row = output.first_row + t * TILE_ROWS + lane_row(r);
                if (is_whole || (own_column(eight, i) < output.columns.count && row < output.n_rows))
                    column[row] = sums[t][eight][r * PART + i];
            }
    }
}

INLINE void finish_and_store(RowTileSums *sums, const RowTile *rows, Output output, const Chains *chains) {
    const uint whole_columns = output.first_row + SUB_GROUP_ROWS <= output.n_rows ? output.columns.count : 0;
    FOR_EACH(batch, COLUMNS / 8 / BATCH_EIGHTS) {
        const uint first = batch * BATCH_EIGHTS;
        uint dst_columns[4][PART];
        FOR_EACH(c, BATCH_EIGHTS) {
            FOR_EACH(i, PART) dst_columns[c][i] = dst_column(output.columns, own_column(first + c, i));
            finish_sums(sums, first + c, rows, output, dst_columns[c], chains);
        }
        FOR_EACH(c, BATCH_EIGHTS) {
            if (8 * (first + c + 1) <= whole_columns) store_sums(sums, first + c, output, dst_columns[c], true);
            else if (8 * (first + c) < output.columns.count) store_sums(sums, first + c, output, dst_columns[c], false);
        }
    }
}

KERNEL KERNEL_NAME(SRC0_PARAMETERS, SRC(src1), global float *dst, MUL_MAT_SHAPE, MUL_MAT_BATCH, SORTED_PAIRS,
                   global const float *restrict src1_scales,
                   OPTIONAL_SRC(row_gains), // of quantized weights: the exponent of each row's gain, in a byte
                   NULLABLE global const float *restrict src0_abs_max, // if F16 weights have the gain for this already
                   uint k_splits, // above 1, the grid's third dimension splits K, and each split has a matrix of dst
                   CHAINS) {
    DECLARE_CHAINS;
    const uint split = k_splits > 1 ? get_group_id(2) : 0, matrix = get_group_id(2) - split;
    const Columns columns = LOCATE_COLUMNS(matrix, COLUMNS, src0_strides);
    if (SORTED_BY_EXPERT && !columns.count) return;
    const uint first_row = (tile_of_group().x * (GROUP_SIZE / SUB_GROUP) + sub_group_id()) * SUB_GROUP_ROWS;
    const uint stages = (k + STAGE_VALUES - 1) / STAGE_VALUES;
    const uint begin = split * stages / k_splits;
    const uint end = columns.operands.has_expert ? (split + 1) * stages / k_splits : 0;

#ifdef FORMAT
    // The gains are indexed as the weights are.
    row_gains += LOCATE_COLUMNS(matrix, COLUMNS, row_gains_strides).operands.src0;
#define GAIN_OF(row) as_float((uint)row_gains[row] << 23)
#else
#define GAIN_OF(row) (src0_abs_max ? f16_gain(*src0_abs_max) : 1)
#endif

    local uint4 slm[SLM_VECTORS];
    local uint4 *grid = slm + SLM_VECTORS - GRID_VECTORS;
    if (STAGES_GRID) stage_grid(grid, GRID_TABLE);

    RowTile rows[MAX_ROW_TILES];
    RowTileSums sums[MAX_ROW_TILES];
    FOR_EACH(t, ROW_TILES) {
#ifdef SRC0_IS_PATCHES
        rows[t] = patch_tile(src0, first_patch + first_row + t * TILE_ROWS, first_patch + n_rows - 1, GAIN_OF(0),
                             positions, position_strides, runs, run_strides);
#else
        // With a compound literal NVIDIA's compiler keeps the rows in memory, and tests their flags in the loop.
        rows[t].matrix = src0 + columns.operands.src0;
        rows[t].row_stride = src0_strides.y;
        rows[t].first = first_row + t * TILE_ROWS;
        rows[t].n_rows = n_rows;
        rows[t].k = k;
        FOR_EACH(r, LANE_ROWS) {
            const uint row = min(rows[t].first + lane_row(r), n_rows - 1);
            rows[t].own[r] = matrix_row(rows[t].matrix, src0_strides, row, REORDERED);
#ifdef FORMAT
            if (STAGES_GRID) rows[t].own[r] = with_staged_grid(rows[t].own[r], grid);
#endif
            rows[t].gains[r] = GAIN_OF(row);
        }
#endif
        FOR_EACH(c, COLUMNS / 8) sums[t][c] = 0;
    }

    const Src1Lines lines = {src1 + columns.operands.src1, stages, n_columns, columns.first};
#if HAS_2D_LOADS
    multiply_stages(sums, rows, lines, begin, end);
#else
    multiply_stages(sums, rows, lines, begin, end, slm);
#endif

    const Output output = {.dst = dst + columns.operands.dst + (ulong)split * n_columns * dst_stride,
                           .dst_stride = dst_stride,
                           .first_row = first_row,
                           .n_rows = n_rows,
                           .matrix = matrix,
                           .ne2 = ne2,
                           // src1 has a scale for each column of each of its matrices.
                           .scales = src1_scales + columns.operands.src1 / (2 * STAGE_VALUES * stages) + columns.first,
                           .columns = columns};
    finish_and_store(sums, rows, output, chains);
}
