// How a sub-group of `mul_mat_xmx` reads its rows of weights, and turns them into operands of the matrix units.
#ifndef XMX_WEIGHTS_H
#define XMX_WEIGHTS_H
#include "common/matrix.h"
#include "matmul/src1_f16.h"
#include "quant/dequantize.h"
#ifndef NVIDIA
#include "common/intel/inline_visa.h"
#endif

CONSTANT(Bool, REORDERED);
CONSTANT(Type, SRC0_TYPE);
CONSTANT(Bool, SRC0_VECTORIZED);
// Whether float weights are read with 2D loads.
TUNED_CONSTANT(Bool, SRC0_2D_LOADS);

// In a step, a lane takes 32 values of each of its rows: one `StepWeights`.
#define STAGE_STEPS (STAGE_VALUES / 32 / ROW_LANES)
// How far ahead the weights are prefetched to L2. Arc A runs so many rows at once that three stages of them would not
// fit there. Experts, whose rows are short, still gain by three.
#define STAGES_AHEAD (SUB_GROUP == 8 && !SORTED_BY_EXPERT ? 1 : 3)

// TILE_ROWS rows of weights. Those past the matrix's last are that one again, or zeros.
typedef struct {
    Row own[LANE_ROWS];
    float gains[LANE_ROWS];
    // These are the same for all lanes.
    ConstBytes matrix;
    ulong row_stride;
    uint first, n_rows, k;
} RowTile;

#ifdef FORMAT

#define IS_BF16 false
#define ROW_BYTES(values) ((values) / SUB_BLOCK_VALUES * BLOCK_BYTES / SUB_BLOCKS)
typedef SubBlock StepWeights;

// Past the row's end src1 is zero, so any sub-block will do there.
INLINE StepWeights load_step(const RowTile *rows, uint r, uint step, bool is_ahead) {
    const uint index = step * ROW_LANES + LANE_PART, block = index / SUB_BLOCKS, last = rows->k / BLOCK_VALUES - 1;
    const bool may_be_past_end = BLOCK_VALUES < STAGE_VALUES || is_ahead;
    return unpack(nth_block(rows->own[r], may_be_past_end ? min(block, last) : block), index % SUB_BLOCKS);
}

// The scale and the offset of a half of the sub-block, multiplied by `gain`.
INLINE float2 factors_of(StepWeights weights, float gain, bool is_high) {
    const bool has_own_scale = is_high && SCALE_PER_HALF;
    return (float2)(gain * (has_own_scale ? weights.scale.y : weights.scale.x),
                    HAS_OFFSET ? gain * (has_own_scale ? weights.offset.y : weights.offset.x) : -0.0f);
}

// This lane's rows' part of instruction number `index` of a step.
INLINE Fragment fragment_of(const StepWeights *weights, const float *gains, uint index) {
#ifdef NVIDIA
    Fragment fragment;
    FOR_EACH(r, LANE_ROWS) {
        const float2 factors = factors_of(weights[r], gains[r], index >= 4);
        const uint bytes = word_of(index >= 4 ? weights[r].high : weights[r].low, index % 4);
        const uint2 halves = scale_bytes(bytes, factors.x, factors.y);
        fragment[2 * r] = halves.x;
        fragment[2 * r + 1] = halves.y;
    }
    return fragment;
#else
    const float2 factors = factors_of(*weights, *gains, index);
    return scale_16_bytes(index ? weights->high : weights->low, factors.x, factors.y);
#endif
}

#else
#include "matmul/xmx_floats.h"

#define IS_BF16 (SRC0_TYPE == TYPE_BF16)
// Only for prefetching, which strided rows go without.
#define ROW_BYTES(values) (SRC0_VECTORIZED ? 2 * (values) : 0)

INLINE StepWeights load_step(const RowTile *rows, uint r, uint step, bool is_ahead) {
    const Row row = rows->own[r];
    const uint k = rows->k;
#if HAS_2D_LOADS
#define LOAD_FRAGMENT(x) load_fragment(rows->matrix, 2 * k, rows->n_rows, rows->row_stride, (int2)(x, rows->first))
    if (SRC0_2D_LOADS) return (uint16)(LOAD_FRAGMENT(32 * step), LOAD_FRAGMENT(32 * step + 16));
#endif
    uint4 vectors[4];
    FOR_EACH(i, 4) {
        const uint first = ((step * 4 + i) * ROW_LANES + LANE_PART) * 8;
        if (SRC0_VECTORIZED) {
            // A branch would make each load wait for the one before.
            vectors[i] = ((global const uint4 *)row.start)[min(first, k - 8) / 8] & (first < k ? ~0u : 0);
        } else {
            ushort8 values = 0;
            FOR_EACH(j, 8)
                if (first + j < k) values[j] = *(global const ushort *)(row.start + (first + j) * row.step);
            vectors[i] = as_uint4(values);
        }
    }
    return (uint16)(vectors[0], vectors[1], vectors[2], vectors[3]);
}

#endif

// To L2. The rows of a reordered strip are one stream of bytes, whose cache lines they prefetch in turn.
INLINE void prefetch_rows(const RowTile *rows, uint stage) {
    const uint n_rows = REORDERED ? STRIP_ROWS : 1, bytes = ROW_BYTES(STAGE_VALUES);
    FOR_EACH(r, LANE_ROWS)
        FOR_EACH(turn, (bytes + 64 * ROW_LANES - 1) / (64 * ROW_LANES)) {
            uint line = (turn * ROW_LANES + LANE_PART) * n_rows;
#ifdef FORMAT
            line += rows->own[r].strip_row;
#endif
            prefetch_line(rows->own[r].start +
                          min(stage * bytes * n_rows + 64 * line, ROW_BYTES(rows->k) * n_rows - 1));
        }
}

#if HAS_2D_LOADS && defined FORMAT
// A strip is one stream of bytes, 16 lines of which last for two steps or nearly. A long block's fields lie all over
// it.
#define HAS_2D_PREFETCHES REORDERED
#define STEPS_AHEAD (SUB_BLOCKS / 2 + 4)

INLINE void prefetch_step(const RowTile *rows, uint step, bool is_odd) {
    if (is_odd && ROW_BYTES(64) <= 64) return;
    const ConstBytes strip = rows->matrix + min(rows->first, rows->n_rows - STRIP_ROWS) * rows->row_stride;
    const uint skew = (size_t)strip % 64, height = (skew + STRIP_ROWS * ROW_BYTES(rows->k)) / 64;
    prefetch_16_lines(strip - skew, height, step * (STRIP_ROWS * BLOCK_BYTES / SUB_BLOCKS) / 64);
}
#elif HAS_2D_LOADS
#define HAS_2D_PREFETCHES SRC0_2D_LOADS
#define STEPS_AHEAD 3

INLINE void prefetch_step(const RowTile *rows, uint step, bool is_odd) {
    prefetch_16_rows(rows->matrix, 2 * rows->k, rows->n_rows, rows->row_stride, (int2)(32 * step, rows->first));
}
#endif

#if HAS_2D_LOADS
// Those that no step before `stage` has prefetched.
INLINE void prefetch_first_weights(const RowTile *rows, uint stage) {
    FOR_EACH(step, HAS_2D_PREFETCHES ? STEPS_AHEAD : 0) prefetch_step(rows, stage * STAGE_STEPS + step, step % 2);
}
#endif

// The weights of a later step than this one. The loop waits for each load of weights at once, so where 2D prefetches
// can bring them as far as L1, those are used.
INLINE void prefetch_weights(const RowTile *rows, uint stage, uint step) {
#if HAS_2D_LOADS
    if (HAS_2D_PREFETCHES) {
        prefetch_step(rows, stage * STAGE_STEPS + step + STEPS_AHEAD, (step + STEPS_AHEAD) % 2);
        return;
    }
#endif
    if (step == 0) prefetch_rows(rows, stage + STAGES_AHEAD);
}

#endif
