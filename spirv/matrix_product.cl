// Weights times many columns, on the matrix units. A sub-group unpacks its own ROWS rows in registers, and uses each
// value for the group's COLUMNS columns. Those come from `to_halves`, by 2D loads or else through local memory.
// With DEPTH, weights and columns are read a step before they are used, which takes registers.
// With `splits` above 1, the grid's third dimension divides the rows' length, and each part is a matrix of the result.
//
// Each quantized row has a gain of its own. Measuring the row would mean reading it twice, so the gain is guessed from
// its first values. A guess that was too high shows as a sum that is not finite, and the group then measures its rows
// and starts again.
// Formats: float, quantized
// Matrix units
#include "columns.h"
#include "halves.h"
#include "rows.h"

#define MAX_ROW_TILES 4
#define MAX_COLUMNS 128
#define MAX_COPIES 16
#define STAGES_AHEAD 3
#define ROW_TILES (ROWS / TILE_ROWS)
#define STAGES(length) (((length) + STAGE_VALUES - 1) / STAGE_VALUES)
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

// A guessed gain has room for values 256 times as large as the first, and is this much below a measured one.
#define HEADROOM 64
#define IS_BF16 false
#define ROW_BYTES(values) ((values) / UNIT_VALUES * BLOCK_BYTES / BLOCK_UNITS)
typedef Unit Piece;

// Past the row's end the input is zero, so any unit will do.
INLINE Piece load_piece(Row row, uint step, uint length) {
    const uint unit = step * ROW_LANES + LANE_PART, block = unit / BLOCK_UNITS;
    const bool may_be_past_end = BLOCK_VALUES < STAGE_VALUES || DEPTH;
    return unpack(later_block(row, may_be_past_end ? min(block, length / BLOCK_VALUES - 1) : block), unit % BLOCK_UNITS);
}

INLINE uint2 four_halves(Piece piece, float gain, uint index) {
    const bool high = index >= 4, own_scale = high && SCALE_PER_HALF;
    return scale_bytes(word_of(high ? piece.high : piece.low, index % 4),
                       gain * (own_scale ? piece.scale.y : piece.scale.x),
                       HAS_OFFSET ? gain * (own_scale ? piece.offset.y : piece.offset.x) : -0.0f);
}

INLINE float bound_of_step(Row row, uint step, uint length) {
    const Piece piece = load_piece(row, step, length);
    return unit_bound(piece.scale, piece.offset);
}

INLINE float measured_gain(Row row, uint first_step, uint end_step, uint length) {
    float peak = 0;
    NO_UNROLL for (uint step = first_step; step < end_step; step++) peak = fmax(peak, bound_of_step(row, step, length));
    return half_gain(row_max(peak));
}

// Every item must take part. `votes` may be memory that the others are still reading.
INLINE bool any_in_group(bool condition, local uint *votes) {
    const bool vote = any_lane(condition);
    barrier(CLK_LOCAL_MEM_FENCE);
    if (LANE == 0) votes[sub_group_number()] = vote;
    barrier(CLK_LOCAL_MEM_FENCE);
    uint found = 0;
    NO_UNROLL for (uint other = LANE; other < GROUP_SIZE / SUB_GROUP; other += SUB_GROUP) found |= votes[other];
    return any_lane(found);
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

// The rows of an interleaved strip are one stream of bytes, whose cache lines they take in turn.
INLINE void fetch_stage_early(Row row, uint stage, uint length) {
    const uint rows = INTERLEAVED ? 16 : 1, bytes = ROW_BYTES(STAGE_VALUES);
    FOR_EACH(turn, (bytes + 64 * ROW_LANES - 1) / (64 * ROW_LANES)) {
        uint line = (turn * ROW_LANES + LANE_PART) * rows;
#ifdef FORMAT
        line += row.strip_row;
#endif
        fetch_early(row.start + min(stage * bytes * rows + 64 * line, ROW_BYTES(length) * rows - 1));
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
        const uint vector = (copy * GROUP_SIZE + ITEM) % STAGE_VECTORS;
        copies[copy] = lines[(stage * (STAGE_VALUES / 16) + vector / (2 * COLUMNS)) * 2 * columns + vector % (2 * COLUMNS)];
    }
}

// Sets `sums` to the products over the stages from `begin` to `end`. `size` is the kernel's.
INLINE void multiply_stages(Sums (*sums)[MAX_COLUMNS / 8], Row (*rows)[LANE_ROWS], float (*gains)[LANE_ROWS],
                            SharedSource input, Columns columns, uint4 size, uint begin, uint end, local uint4 *staged) {
    Piece next[MAX_ROW_TILES][LANE_ROWS];
    FOR_EACH(t, ROW_TILES) {
        if (DEPTH) FOR_EACH(r, LANE_ROWS) next[t][r] = load_piece(rows[t][r], begin * STAGE_STEPS, size.x);
        FOR_EACH(c, COLUMNS / 8) sums[t][c] = 0;
    }

#if HAS_2D_LOADS
    const SharedSource lines = input + columns.matrices.input;
    const uint height = STAGES(size.x) * STAGE_STEPS * size.z, at_once = SMALLER(COLUMNS, 32);
#else
    global const uint4 *lines = (global const uint4 *)(input + columns.matrices.input) + 2 * columns.first;
    uint4 copies[MAX_COPIES];
    if (DEPTH) load_stage(copies, lines, begin, size.z);
#endif

    NO_UNROLL for (uint stage = begin; stage < end; stage++) {
        FOR_EACH(t, ROW_TILES) FOR_EACH(r, LANE_ROWS) fetch_stage_early(rows[t][r], stage + STAGES_AHEAD, size.x);
#if HAS_2D_LOADS
        // The sub-groups share the work of bringing the next stage closer.
        FOR_EACH(turn, (STAGE_STEPS * COLUMNS + GROUP_SIZE - 1) / GROUP_SIZE) {
            const uint i = (turn * GROUP_SIZE / SUB_GROUP + sub_group_number()) % (STAGE_STEPS * COLUMNS / 16);
            const uint step = (stage + 1) * STAGE_STEPS + i / (COLUMNS / 16);
            fetch_sixteen_lines_early(lines, height, step * size.z + columns.first + i % (COLUMNS / 16) * 16);
        }
#else
        local uint4 *own = staged + (HAS_TWO_STAGES ? stage % 2 * STAGE_VECTORS : 0);
        if (!DEPTH) load_stage(copies, lines, stage, size.z);
        if (!HAS_TWO_STAGES) barrier(CLK_LOCAL_MEM_FENCE);
        FOR_EACH(copy, COPIES) if (copy * GROUP_SIZE + ITEM < STAGE_VECTORS || STAGE_VECTORS % GROUP_SIZE == 0) {
            own[copy * GROUP_SIZE + ITEM] = copies[copy];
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
}

// `peak` is null, or says that float weights have been given the gain that suits it.
KERNEL matrix_product(PRODUCT_PARAMETERS, global const float *restrict scales, uint splits,
                      global const float *restrict peak) {
#if HAS_2D_LOADS
    local uint4 *staged = 0;
#else
    local uint4 staged[LOCAL_VECTORS];
#endif
    const uint split = splits > 1 ? get_group_id(2) : 0;
    const Columns columns = LOCATE_COLUMNS(get_group_id(2) - split, COLUMNS);
    if (INDEXED && !columns.count) return;
    const uint first_row = ((uint)get_group_id(0) * (GROUP_SIZE / SUB_GROUP) + sub_group_number()) * ROWS;
    const uint stages = STAGES(size.x);
    const uint begin = split * stages / splits, end = columns.matrices.has_expert ? (split + 1) * stages / splits : 0;

    Row rows[MAX_ROW_TILES][LANE_ROWS];
    float gains[MAX_ROW_TILES][LANE_ROWS];
    Sums sums[MAX_ROW_TILES][MAX_COLUMNS / 8];
    FOR_EACH(t, ROW_TILES) FOR_EACH(r, LANE_ROWS) {
        const uint row = min(first_row + t * TILE_ROWS + lane_row(r), size.y - 1);
        rows[t][r] = matrix_row(weights + columns.matrices.weights, weight_strides, row, INTERLEAVED);
    }

#ifdef FORMAT
    FOR_EACH(t, ROW_TILES) FOR_EACH(r, LANE_ROWS) {
        gains[t][r] = half_gain(row_max(bound_of_step(rows[t][r], begin * STAGE_STEPS, size.x))) * (1.0f / HEADROOM);
    }
    NO_UNROLL for (bool is_guess = true;; is_guess = false) {
        multiply_stages(sums, rows, gains, input, columns, size, begin, end, staged);
        // An infinite weight spoils every column, and the first is one that exists.
        bool has_overflowed = false;
        FOR_EACH(t, ROW_TILES) FOR_EACH(r, LANE_ROWS) has_overflowed |= !isfinite(sums[t][0][r * PART]);
        has_overflowed &= is_guess && LANE_PART == 0;
        // Sub-groups that share no local memory need not start again together.
        if (!(HAS_2D_LOADS ? any_lane(has_overflowed) : any_in_group(has_overflowed, (local uint *)staged))) break;
        FOR_EACH(t, ROW_TILES) FOR_EACH(r, LANE_ROWS) {
            gains[t][r] = measured_gain(rows[t][r], begin * STAGE_STEPS, end * STAGE_STEPS, size.x);
        }
        if (!HAS_2D_LOADS) barrier(CLK_LOCAL_MEM_FENCE);
    }
#else
    multiply_stages(sums, rows, gains, input, columns, size, begin, end, staged);
    FOR_EACH(t, ROW_TILES) FOR_EACH(r, LANE_ROWS) gains[t][r] = peak ? half_gain(*peak) : 1;
#endif

    // The input has a scale for each column of each of its matrices.
    scales += columns.matrices.input / (2 * STAGE_VALUES * stages) + columns.first;
    result += columns.matrices.result + (ulong)split * size.z * size.w;
    FOR_EACH(c, COLUMNS / 8) FOR_EACH(i, PART) {
        const uint index = 8 * c + LANE_PART * PART + i;
        if (index >= columns.count) continue;
        const uint column = result_column(columns, index);
        const float scale = scales[index];
        FOR_EACH(t, ROW_TILES) FOR_EACH(r, LANE_ROWS) {
            const uint row = first_row + t * TILE_ROWS + lane_row(r);
            if (row < size.y)
                result[(ulong)column * size.w + row] =
                    sums[t][c][r * PART + i] * (scale * inverse_power(gains[t][r])) + addend_at(addend, addend_stride, row, column);
        }
    }
}
