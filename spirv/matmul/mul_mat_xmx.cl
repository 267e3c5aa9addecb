// MUL_MAT and MUL_MAT_ID in prefill, on the matrix units. A sub-group dequantizes
// its own rows of weights in registers, and uses each value for all of the group's columns. Those come from
// `src1_to_f16`: by 2D block loads where the chip has them, and else through SLM.
#include "matmul/columns.h"
#include "matmul/xmx_weights.h"

FORMATS(float, quantized);
USES_MATRIX_UNITS;

_Static_assert(ROW_LANES == ROW_LANES_AT(SUB_GROUP) && HAS_2D_LOADS == (LINE_VALUES_AT(SUB_GROUP) == 32),
               "src1 is written for other matrix units");

TUNED_CONSTANT(uint, SUB_GROUP_ROWS);
TUNED_CONSTANT(uint, COLUMNS);
// Whether weights and columns are loaded a step before they are used, which takes registers.
TUNED_CONSTANT(Bool, READ_AHEAD);

EXPORT(MAX_COLUMNS, 128);
#define MAX_ROW_TILES 4
#define ROW_TILES (SUB_GROUP_ROWS / TILE_ROWS)
// How far ahead the weights are prefetched.
#define STAGES_AHEAD 3

// Without 2D loads, each item copies some of the `uint4`s of a stage of src1 to SLM. Where two stages fit, they
// alternate, which saves a barrier.
#define STAGE_VECTORS (COLUMNS * STAGE_VALUES / 8)
#define COPIES ((STAGE_VECTORS + GROUP_SIZE - 1) / GROUP_SIZE)
#define MAX_COPIES 16
#define SLM_VECTORS (MAX_COLUMNS * STAGE_VALUES / 8)
#define HAS_TWO_STAGES (2 * STAGE_VECTORS <= SLM_VECTORS)

// Unrolled steps share the loads of a long block, and Arc A has no registers to keep those of the largest.
#if SUB_GROUP == 8 && BLOCK_BYTES > 160
#define FOR_EACH_STEP(step) NO_UNROLL for (uint step = 0; step < STAGE_STEPS; step++)
#else
#define FOR_EACH_STEP(step) FOR_EACH(step, STAGE_STEPS)
#endif

INLINE void load_src1_stage(uint4 *copies, global const uint4 *lines, uint stage, uint n_columns) {
    FOR_EACH(copy, COPIES) {
        const uint vector = (copy * GROUP_SIZE + LOCAL_ID) % STAGE_VECTORS;
        copies[copy] =
            lines[(stage * (STAGE_VALUES / 16) + vector / (2 * COLUMNS)) * 2 * n_columns + vector % (2 * COLUMNS)];
    }
}

// A `Sums` for every eight columns. Of those, this lane has PART columns of each of its rows.
typedef Sums RowTileSums[MAX_COLUMNS / 8];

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
INLINE void finish_sums(RowTileSums *sums, uint eight, float (*row_gains)[LANE_ROWS], Output output,
                        const uint *dst_columns, const Chains *chains) {
    FOR_EACH(i, PART) {
        const float scale = output.scales[own_column(eight, i)];
        FOR_EACH(t, ROW_TILES)
            FOR_EACH(r, LANE_ROWS) {
                const uint row = min(output.first_row + t * TILE_ROWS + lane_row(r), output.n_rows - 1);
                const uint4 at = coordinates_in_column(row, dst_columns[i], output.matrix, output.ne2);
                const float sum = sums[t][eight][r * PART + i] * (scale * inverse_power(row_gains[t][r]));
                sums[t][eight][r * PART + i] = chain_at(chains, 0, at, sum);
            }
    }
}

// With `is_whole`, all the rows and all eight columns exist, and no store needs a test.
INLINE void store_sums(RowTileSums *sums, uint eight, Output output, const uint *dst_columns, bool is_whole) {
    FOR_EACH(i, PART) {
        global float *column = output.dst + (ulong)dst_columns[i] * output.dst_stride;
        FOR_EACH(t, ROW_TILES)
            FOR_EACH(r, LANE_ROWS) {
                const uint row = output.first_row + t * TILE_ROWS + lane_row(r);
                if (is_whole || (own_column(eight, i) < output.columns.count && row < output.n_rows))
                    column[row] = sums[t][eight][r * PART + i];
            }
    }
}

INLINE void finish_and_store(RowTileSums *sums, float (*row_gains)[LANE_ROWS], Output output, const Chains *chains) {
    const uint whole_columns = output.first_row + SUB_GROUP_ROWS <= output.n_rows ? output.columns.count : 0;
    FOR_EACH(batch, COLUMNS / 8 / BATCH_EIGHTS) {
        const uint first = batch * BATCH_EIGHTS;
        uint dst_columns[4][PART];
        FOR_EACH(c, BATCH_EIGHTS) {
            FOR_EACH(i, PART) dst_columns[c][i] = dst_column(output.columns, own_column(first + c, i));
            finish_sums(sums, first + c, row_gains, output, dst_columns[c], chains);
        }
        FOR_EACH(c, BATCH_EIGHTS) {
            if (8 * (first + c + 1) <= whole_columns) store_sums(sums, first + c, output, dst_columns[c], true);
            else if (8 * (first + c) < output.columns.count) store_sums(sums, first + c, output, dst_columns[c], false);
        }
    }
}

KERNEL mul_mat_xmx(WEIGHTS(src0), SRC(src1), global float *dst, MUL_MAT_SHAPE, MUL_MAT_BATCH, SORTED_PAIRS,
                   global const float *restrict src1_scales,
                   OPTIONAL_SRC(row_gains), // of quantized weights: the exponent of each row's gain, in a byte
                   NULLABLE global const float *restrict src0_abs_max, // if F16 weights have the gain for this already
                   uint k_splits, // above 1, the grid's third dimension splits K, and each split has a matrix of dst
                   CHAINS) {
    DECLARE_CHAINS;
    const uint split = k_splits > 1 ? get_group_id(2) : 0, matrix = get_group_id(2) - split;
    const Columns columns = LOCATE_COLUMNS(matrix, COLUMNS, src0_strides);
    if (SORTED_BY_EXPERT && !columns.count) return;
    const uint first_row = ((uint)get_group_id(0) * (GROUP_SIZE / SUB_GROUP) + sub_group_id()) * SUB_GROUP_ROWS;
    const uint stages = (k + STAGE_VALUES - 1) / STAGE_VALUES;
    const uint begin = split * stages / k_splits;
    const uint end = columns.operands.has_expert ? (split + 1) * stages / k_splits : 0;

#ifdef FORMAT
    // The gains are indexed as the weights are.
    row_gains += LOCATE_COLUMNS(matrix, COLUMNS, row_gains_strides).operands.src0;
    local uint4 grid[GRID_VECTORS];
    stage_grid(grid, GRID_TABLE);
#define GAIN_OF(row) as_float((uint)row_gains[row] << 23)
#else
#define GAIN_OF(row) (src0_abs_max ? f16_gain(*src0_abs_max) : 1)
#endif

    Row rows[MAX_ROW_TILES][LANE_ROWS];
    float gains[MAX_ROW_TILES][LANE_ROWS];
    StepWeights next[MAX_ROW_TILES][LANE_ROWS];
    RowTileSums sums[MAX_ROW_TILES];
    FOR_EACH(t, ROW_TILES) {
        FOR_EACH(r, LANE_ROWS) {
            const uint row = min(first_row + t * TILE_ROWS + lane_row(r), n_rows - 1);
            rows[t][r] = matrix_row(src0 + columns.operands.src0, src0_strides, row, REORDERED);
#ifdef FORMAT
            rows[t][r] = with_staged_grid(rows[t][r], grid);
#endif
            if (READ_AHEAD) next[t][r] = load_step(rows[t][r], begin * STAGE_STEPS, k, READ_AHEAD);
            gains[t][r] = GAIN_OF(row);
        }
        FOR_EACH(c, COLUMNS / 8) sums[t][c] = 0;
    }

#if HAS_2D_LOADS
    const ConstBytes lines = src1 + columns.operands.src1;
    const uint height = stages * STAGE_STEPS * n_columns, at_once = CONST_MIN(COLUMNS, 32);
#else
    local uint4 staged[SLM_VECTORS];
    global const uint4 *lines = (global const uint4 *)(src1 + columns.operands.src1) + 2 * columns.first;
    uint4 copies[MAX_COPIES];
    if (READ_AHEAD) load_src1_stage(copies, lines, begin, n_columns);
#endif

    NO_UNROLL for (uint stage = begin; stage < end; stage++) {
        FOR_EACH(t, ROW_TILES)
            FOR_EACH(r, LANE_ROWS) prefetch_weights(rows[t][r], stage + STAGES_AHEAD, k);
#if HAS_2D_LOADS
        // The sub-groups share the prefetching of the next stage of src1.
        FOR_EACH(turn, (STAGE_STEPS * COLUMNS + GROUP_SIZE - 1) / GROUP_SIZE) {
            const uint i = (turn * GROUP_SIZE / SUB_GROUP + sub_group_id()) % (STAGE_STEPS * COLUMNS / 16);
            const uint step = (stage + 1) * STAGE_STEPS + i / (COLUMNS / 16);
            prefetch_16_lines(lines, height, step * n_columns + columns.first + i % (COLUMNS / 16) * 16);
        }
#else
        local uint4 *own = staged + (HAS_TWO_STAGES ? stage % 2 * STAGE_VECTORS : 0);
        if (!READ_AHEAD) load_src1_stage(copies, lines, stage, n_columns);
        if (!HAS_TWO_STAGES) barrier(CLK_LOCAL_MEM_FENCE);
        FOR_EACH(copy, COPIES)
            if (copy * GROUP_SIZE + LOCAL_ID < STAGE_VECTORS || STAGE_VECTORS % GROUP_SIZE == 0) {
                own[copy * GROUP_SIZE + LOCAL_ID] = copies[copy];
            }
        barrier(CLK_LOCAL_MEM_FENCE);
        if (READ_AHEAD) load_src1_stage(copies, lines, min(stage + 1, end - 1), n_columns);
#endif
        FOR_EACH_STEP(step) {
            StepWeights weights[MAX_ROW_TILES][LANE_ROWS];
            FOR_EACH(t, ROW_TILES)
                FOR_EACH(r, LANE_ROWS) {
                    weights[t][r] =
                        READ_AHEAD ? next[t][r] : load_step(rows[t][r], stage * STAGE_STEPS + step, k, READ_AHEAD);
                    if (READ_AHEAD) next[t][r] = load_step(rows[t][r], stage * STAGE_STEPS + step + 1, k, READ_AHEAD);
                }
#if HAS_2D_LOADS
            Fragment fragments[2][MAX_ROW_TILES];
            FOR_EACH(side, 2)
                FOR_EACH(t, ROW_TILES) fragments[side][t] = fragment_of(weights[t], gains[t], side);
            FOR_EACH(block, COLUMNS / at_once) {
                Tile tiles[8];
                load_lines(lines, height, (stage * STAGE_STEPS + step) * n_columns + columns.first + block * at_once,
                           at_once, tiles);
                FOR_EACH(side, 2)
                    FOR_EACH(t, ROW_TILES)
                        FOR_EACH(c, at_once / 8) {
                            Sums *sum = &sums[t][block * at_once / 8 + c];
                            *sum = multiply_add(fragments[side][t], tiles[side * at_once / 8 + c], *sum, IS_BF16);
                        }
            }
#else
            FOR_EACH(tile, 2 * ROW_LANES) {
                Fragment fragments[MAX_ROW_TILES];
                FOR_EACH(t, ROW_TILES) fragments[t] = fragment_of(weights[t], gains[t], tile);
                FOR_EACH(c, COLUMNS / 8) {
                    const Tile loaded =
                        load_tile(own + ((step * 2 * ROW_LANES + tile) * (COLUMNS / 8) + c) * TILE_VECTORS);
                    FOR_EACH(t, ROW_TILES) sums[t][c] = multiply_add(fragments[t], loaded, sums[t][c], IS_BF16);
                }
            }
#endif
        }
    }

    const Output output = {.dst = dst + columns.operands.dst + (ulong)split * n_columns * dst_stride,
                           .dst_stride = dst_stride,
                           .first_row = first_row,
                           .n_rows = n_rows,
                           .matrix = matrix,
                           .ne2 = ne2,
                           // src1 has a scale for each column of each of its matrices.
                           .scales = src1_scales + columns.operands.src1 / (2 * STAGE_VALUES * stages) + columns.first,
                           .columns = columns};
    finish_and_store(sums, gains, output, chains);
}
