// Weights times many columns, on the matrix units. A sub-group unpacks its own ROWS rows in registers, and uses each
// value for the group's COLUMNS columns. Those come from `to_halves`, by 2D loads or else through SLM.
// With DEPTH, weights and columns are read a step before they are used, which takes registers.
// With `splits` above 1, the grid's third dimension divides the rows' length, and each part is a matrix of the result.
#include "constants.h"
FORMATS(float, quantized);
USES_MATRIX_UNITS;
#include "matmul/columns.h"
#include "matmul/src1_f16.h"
#include "quant/dequantize.h"

#define MAX_ROW_TILES 4
#define MAX_COLUMNS 128
#define MAX_COPIES 16
#define STAGES_AHEAD 3
#define ROW_TILES (ROWS / TILE_ROWS)
// In a step, a lane takes 32 values of each of its rows.
#define STAGE_STEPS (STAGE_VALUES / 32 / ROW_LANES)
#define STAGE_VECTORS (COLUMNS * STAGE_VALUES / 8)
#define COPIES ((STAGE_VECTORS + GROUP_SIZE - 1) / GROUP_SIZE)
#define LOCAL_VECTORS (MAX_COLUMNS * STAGE_VALUES / 8)
#define HAS_TWO_STAGES (2 * STAGE_VECTORS <= LOCAL_VECTORS)

// Unrolled steps share the loads of a long block, and Arc A has no registers to keep those of the widest.
#if SUB_GROUP == 8 && BLOCK_BYTES > 160
#define FOR_EACH_STEP(step) NO_UNROLL for (uint step = 0; step < STAGE_STEPS; step++)
#else
#define FOR_EACH_STEP(step) FOR_EACH(step, STAGE_STEPS)
#endif

#ifdef FORMAT

#define IS_BF16 false
#define ROW_BYTES(values) ((values) / SUB_BLOCK_VALUES * BLOCK_BYTES / SUB_BLOCKS)
typedef SubBlock Piece;

// Past the row's end the input is zero, so any unit will do.
INLINE Piece load_piece(Row row, uint step, uint length) {
    const uint unit = step * ROW_LANES + LANE_PART, block = unit / SUB_BLOCKS;
    const bool may_be_past_end = BLOCK_VALUES < STAGE_VALUES || DEPTH;
    return unpack(nth_block(row, may_be_past_end ? min(block, length / BLOCK_VALUES - 1) : block), unit % SUB_BLOCKS);
}

INLINE uint2 four_halves(Piece piece, float gain, uint index) {
    const bool high = index >= 4, own_scale = high && SCALE_PER_HALF;
    return scale_bytes(word_of(high ? piece.high : piece.low, index % 4),
                       gain * (own_scale ? piece.scale.y : piece.scale.x),
                       HAS_OFFSET ? gain * (own_scale ? piece.offset.y : piece.offset.x) : -0.0f);
}

#else

#define IS_BF16 (SOURCE_TYPE == TYPE_BF16)
#define ROW_BYTES(values) (SOURCE_WIDE ? 2 * (values) : 0)
typedef struct {
    uint4 eights[4];
} Piece;

INLINE Piece load_piece(Row row, uint step, uint length) {
    Piece piece;
    FOR_EACH(i, 4) {
        const uint first = ((step * 4 + i) * ROW_LANES + LANE_PART) * 8;
        ushort8 eight = 0;
        if (SOURCE_WIDE) {
            if (first < length) eight = as_ushort8(((global const uint4 *)row.start)[first / 8]);
        } else {
            FOR_EACH(k, 8) if (first + k < length) eight[k] = *(global const ushort *)(row.start + (first + k) * row.step);
        }
        piece.eights[i] = as_uint4(eight);
    }
    return piece;
}

INLINE uint2 four_halves(Piece piece, float gain, uint index) {
    return index % 2 ? piece.eights[index / 2].hi : piece.eights[index / 2].lo;
}

#endif

// The rows of an reordered strip are one stream of bytes, whose cache lines they take in turn.
INLINE void fetch_stage_early(Row row, uint stage, uint length) {
    const uint rows = REORDERED ? 16 : 1, bytes = ROW_BYTES(STAGE_VALUES);
    FOR_EACH(turn, (bytes + 64 * ROW_LANES - 1) / (64 * ROW_LANES)) {
        uint line = (turn * ROW_LANES + LANE_PART) * rows;
#ifdef FORMAT
        line += row.strip_row;
#endif
        prefetch_line(row.start + min(stage * bytes * rows + 64 * line, ROW_BYTES(length) * rows - 1));
    }
}

// The rows' share of a step's tile number `tile`.
INLINE Fragment fragment_of(const Piece *pieces, const float *gains, uint tile) {
    Fragment fragment;
    FOR_EACH(r, LANE_ROWS) FOR_EACH(i, PART / 2) {
        const uint2 four = four_halves(pieces[r], gains[r], tile * PART / 2 + i);
        fragment[r * PART + 2 * i] = four.x;
        fragment[r * PART + 2 * i + 1] = four.y;
    }
    return fragment;
}

INLINE void load_stage(uint4 *copies, global const uint4 *lines, uint stage, uint columns) {
    FOR_EACH(copy, COPIES) {
        const uint vector = (copy * GROUP_SIZE + LOCAL_ID) % STAGE_VECTORS;
        copies[copy] = lines[(stage * (STAGE_VALUES / 16) + vector / (2 * COLUMNS)) * 2 * columns + vector % (2 * COLUMNS)];
    }
}

// `row_gains` is for quantized weights. `peak` is null, or says that float weights have the gain that suits it already.
KERNEL matrix_product(PRODUCT_PARAMETERS, global const float *restrict scales, uint splits, ConstBytes restrict row_gains,
                      Strides gain_strides, global const float *restrict peak) {
    const uint split = splits > 1 ? get_group_id(2) : 0;
    const Columns columns = LOCATE_COLUMNS(get_group_id(2) - split, COLUMNS);
    if (INDEXED && !columns.count) return;
    const uint first_row = ((uint)get_group_id(0) * (GROUP_SIZE / SUB_GROUP) + sub_group_id()) * ROWS;
    const uint stages = (size.x + STAGE_VALUES - 1) / STAGE_VALUES;
    const uint begin = split * stages / splits, end = columns.matrices.has_expert ? (split + 1) * stages / splits : 0;

#ifdef FORMAT
    row_gains += locate_columns(get_group_id(2) - split, COLUMNS, gain_strides, input_strides, size, batch, ids, routing)
                     .matrices.weights;
#define GAIN_OF(row) as_float((uint)row_gains[row] << 23)
#else
#define GAIN_OF(row) (peak ? f16_gain(*peak) : 1)
#endif

    Row rows[MAX_ROW_TILES][LANE_ROWS];
    float gains[MAX_ROW_TILES][LANE_ROWS];
    Piece next[MAX_ROW_TILES][LANE_ROWS];
    Sums sums[MAX_ROW_TILES][MAX_COLUMNS / 8];
    FOR_EACH(t, ROW_TILES) {
        FOR_EACH(r, LANE_ROWS) {
            const uint row = min(first_row + t * TILE_ROWS + lane_row(r), size.y - 1);
            rows[t][r] = matrix_row(weights + columns.matrices.weights, weight_strides, row, REORDERED);
            if (DEPTH) next[t][r] = load_piece(rows[t][r], begin * STAGE_STEPS, size.x);
            gains[t][r] = GAIN_OF(row);
        }
        FOR_EACH(c, COLUMNS / 8) sums[t][c] = 0;
    }

#if HAS_2D_LOADS
    const ConstBytes lines = input + columns.matrices.input;
    const uint height = stages * STAGE_STEPS * size.z, at_once = CONST_MIN(COLUMNS, 32);
#else
    local uint4 staged[LOCAL_VECTORS];
    global const uint4 *lines = (global const uint4 *)(input + columns.matrices.input) + 2 * columns.first;
    uint4 copies[MAX_COPIES];
    if (DEPTH) load_stage(copies, lines, begin, size.z);
#endif

    NO_UNROLL for (uint stage = begin; stage < end; stage++) {
        FOR_EACH(t, ROW_TILES) FOR_EACH(r, LANE_ROWS) fetch_stage_early(rows[t][r], stage + STAGES_AHEAD, size.x);
#if HAS_2D_LOADS
        // The sub-groups share the work of bringing the next stage closer.
        FOR_EACH(turn, (STAGE_STEPS * COLUMNS + GROUP_SIZE - 1) / GROUP_SIZE) {
            const uint i = (turn * GROUP_SIZE / SUB_GROUP + sub_group_id()) % (STAGE_STEPS * COLUMNS / 16);
            const uint step = (stage + 1) * STAGE_STEPS + i / (COLUMNS / 16);
            prefetch_16_lines(lines, height, step * size.z + columns.first + i % (COLUMNS / 16) * 16);
        }
#else
        local uint4 *own = staged + (HAS_TWO_STAGES ? stage % 2 * STAGE_VECTORS : 0);
        if (!DEPTH) load_stage(copies, lines, stage, size.z);
        if (!HAS_TWO_STAGES) barrier(CLK_LOCAL_MEM_FENCE);
        FOR_EACH(copy, COPIES) if (copy * GROUP_SIZE + LOCAL_ID < STAGE_VECTORS || STAGE_VECTORS % GROUP_SIZE == 0) {
            own[copy * GROUP_SIZE + LOCAL_ID] = copies[copy];
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        if (DEPTH) load_stage(copies, lines, min(stage + 1, end - 1), size.z);
#endif
        FOR_EACH_STEP(step) {
            Piece pieces[MAX_ROW_TILES][LANE_ROWS];
            FOR_EACH(t, ROW_TILES) FOR_EACH(r, LANE_ROWS) {
                pieces[t][r] = DEPTH ? next[t][r] : load_piece(rows[t][r], stage * STAGE_STEPS + step, size.x);
                if (DEPTH) next[t][r] = load_piece(rows[t][r], stage * STAGE_STEPS + step + 1, size.x);
            }
#if HAS_2D_LOADS
            Fragment fragments[2][MAX_ROW_TILES];
            FOR_EACH(side, 2) FOR_EACH(t, ROW_TILES) fragments[side][t] = fragment_of(pieces[t], gains[t], side);
            FOR_EACH(block, COLUMNS / at_once) {
                Tile tiles[8];
                load_lines(lines, height, (stage * STAGE_STEPS + step) * size.z + columns.first + block * at_once, at_once, tiles);
                FOR_EACH(side, 2) FOR_EACH(t, ROW_TILES) FOR_EACH(c, at_once / 8) {
                    Sums *sum = &sums[t][block * at_once / 8 + c];
                    *sum = multiply_add(fragments[side][t], tiles[side * at_once / 8 + c], *sum, IS_BF16);
                }
            }
#else
            FOR_EACH(tile, 2 * ROW_LANES) {
                Fragment fragments[MAX_ROW_TILES];
                FOR_EACH(t, ROW_TILES) fragments[t] = fragment_of(pieces[t], gains[t], tile);
                FOR_EACH(c, COLUMNS / 8) {
                    const Tile loaded = load_tile(own + ((step * 2 * ROW_LANES + tile) * (COLUMNS / 8) + c) * TILE_VECTORS);
                    FOR_EACH(t, ROW_TILES) sums[t][c] = multiply_add(fragments[t], loaded, sums[t][c], IS_BF16);
                }
            }
#endif
        }
    }

    // The input has a scale for each column of each of its matrices.
    scales += columns.matrices.input / (2 * STAGE_VALUES * stages) + columns.first;
    result += columns.matrices.result + (ulong)split * size.z * size.w;
    FOR_EACH(c, COLUMNS / 8) FOR_EACH(i, PART) {
        const float scale = scales[min(8 * c + LANE_PART * PART + i, columns.count - 1)];
        FOR_EACH(t, ROW_TILES) FOR_EACH(r, LANE_ROWS) sums[t][c][r * PART + i] *= scale * inverse_power(gains[t][r]);
    }
    // The bias may be the result, so a load of it that followed a store would have to wait for that.
    if (bias) FOR_EACH(c, COLUMNS / 8) FOR_EACH(i, PART) {
        global const float *own = bias + (ulong)result_column(columns, 8 * c + LANE_PART * PART + i) * bias_stride;
        FOR_EACH(t, ROW_TILES) FOR_EACH(r, LANE_ROWS) {
            sums[t][c][r * PART + i] += own[min(first_row + t * TILE_ROWS + lane_row(r), size.y - 1)];
        }
    }
    FOR_EACH(c, COLUMNS / 8) FOR_EACH(i, PART) {
        const uint index = 8 * c + LANE_PART * PART + i;
        global float *own = result + (ulong)result_column(columns, index) * size.w;
        FOR_EACH(t, ROW_TILES) FOR_EACH(r, LANE_ROWS) {
            const uint row = first_row + t * TILE_ROWS + lane_row(r);
            if (index < columns.count && row < size.y) own[row] = sums[t][c][r * PART + i];
        }
    }
}
