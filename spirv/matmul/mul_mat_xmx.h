// What the kernels share that multiply in half floats on the matrix units. A sub-group brings its own rows of src0 to
// its registers as F16, and uses each value for all of the group's columns. Those come from `src1_to_f16`: by 2D block
// loads where the chip has them, and else through SLM. A function's `type` is that of src0, and must be a constant.
#ifndef MUL_MAT_XMX_H
#define MUL_MAT_XMX_H
#include "matmul/columns.h"
#ifdef SRC0_IS_PATCHES
#include "matmul/xmx_patches.h"
#else
#include "matmul/xmx_weights.h"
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

// The vectors of SLM for a format's grid, and the most that any constants can make them.
#ifdef USES_FORMAT
#define MAX_GRID_ROOM (MAX_GRID_WORDS / 4)
#define GRID_ROOM (USES_ANY_GRID ? MAX_GRID_ROOM : 0)
#else
#define MAX_GRID_ROOM GRID_VECTORS
#define GRID_ROOM GRID_VECTORS
#endif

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
    uint chain; // the epilogue's number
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
                sums[t][eight][r * PART + i] = chain_at(chains, output.chain, at, sum);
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

// Above 1, the grid's third dimension splits K, and each split has a matrix of dst.
#define K_SPLITS uint k_splits

INLINE uint own_split(uint k_splits) { return k_splits > 1 ? get_group_id(2) : 0; }

INLINE uint stages_of(uint k) { return (k + STAGE_VALUES - 1) / STAGE_VALUES; }

// The first stage of the group's split, and the one after its last.
INLINE uint2 own_stages(uint k, uint k_splits) {
    return (own_split(k_splits) + (uint2)(0, 1)) * stages_of(k) / k_splits;
}

#define GROUP_ROWS (GROUP_SIZE / SUB_GROUP * SUB_GROUP_ROWS)

INLINE void multiply_and_store(Type type, const RowTile *rows, Src1Lines src1, uint2 stages, Output output,
                               const Chains *chains, local uint4 *slm) {
    RowTileSums sums[MAX_ROW_TILES];
    FOR_EACH(t, ROW_TILES)
        FOR_EACH(c, COLUMNS / 8) sums[t][c] = 0;
    multiply_stages(type, sums, rows, src1, stages.x, stages.y, slm);
    finish_and_store(sums, rows, output, chains);
}

#ifndef SRC0_IS_PATCHES
INLINE void multiply_weights(Type type, Src0 src0, Src1Lines src1, uint2 stages, Output output, const Chains *chains,
                             local uint4 *slm) {
    local uint4 *grid = slm + SLM_VECTORS - GRID_ROOM;
    if (STAGES_GRID) stage_grid(grid, grid_of(type));
    RowTile rows[MAX_ROW_TILES];
    FOR_EACH(t, ROW_TILES) set_row_tile(rows + t, src0, output.first_row + t * TILE_ROWS, STAGES_GRID, grid);
    multiply_and_store(type, rows, src1, stages, output, chains, slm);
}
#endif

#endif
