// How a lane of `mul_mat_xmx` reads its rows of weights, and turns them into operands of the matrix units.
#ifndef XMX_WEIGHTS_H
#define XMX_WEIGHTS_H
#include "common/matrix.h"
#include "matmul/src1_f16.h"
#include "quant/dequantize.h"

CONSTANT(Bool, REORDERED);
CONSTANT(Type, SRC0_TYPE);
CONSTANT(Bool, SRC0_VECTORIZED);

// In a step, a lane takes 32 values of each of its rows: one `StepWeights`.
#define STAGE_STEPS (STAGE_VALUES / 32 / ROW_LANES)

#ifdef FORMAT

#define IS_BF16 false
#define ROW_BYTES(values) ((values) / SUB_BLOCK_VALUES * BLOCK_BYTES / SUB_BLOCKS)
typedef SubBlock StepWeights;

// Past the row's end src1 is zero, so any sub-block will do there.
INLINE StepWeights load_step(Row row, uint step, uint k, bool is_ahead) {
    const uint index = step * ROW_LANES + LANE_PART, block = index / SUB_BLOCKS;
    const bool may_be_past_end = BLOCK_VALUES < STAGE_VALUES || is_ahead;
    return unpack(nth_block(row, may_be_past_end ? min(block, k / BLOCK_VALUES - 1) : block), index % SUB_BLOCKS);
}

// Values `4 * index` to `4 * index + 3`, dequantized and multiplied by `gain`.
INLINE uint2 four_halves(StepWeights weights, float gain, uint index) {
    const bool is_high = index >= 4, has_own_scale = is_high && SCALE_PER_HALF;
    return scale_bytes(word_of(is_high ? weights.high : weights.low, index % 4),
                       gain * (has_own_scale ? weights.scale.y : weights.scale.x),
                       HAS_OFFSET ? gain * (has_own_scale ? weights.offset.y : weights.offset.x) : -0.0f);
}

#else

#define IS_BF16 (SRC0_TYPE == TYPE_BF16)
// Only for prefetching, which strided rows go without.
#define ROW_BYTES(values) (SRC0_VECTORIZED ? 2 * (values) : 0)
typedef struct {
    uint4 vectors[4];
} StepWeights;

INLINE StepWeights load_step(Row row, uint step, uint k, bool is_ahead) {
    StepWeights weights;
    FOR_EACH(i, 4) {
        const uint first = ((step * 4 + i) * ROW_LANES + LANE_PART) * 8;
        ushort8 values = 0;
        if (SRC0_VECTORIZED) {
            if (first < k) values = as_ushort8(((global const uint4 *)row.start)[first / 8]);
        } else {
            FOR_EACH(j, 8)
                if (first + j < k) values[j] = *(global const ushort *)(row.start + (first + j) * row.step);
        }
        weights.vectors[i] = as_uint4(values);
    }
    return weights;
}

// Floats are multiplied as they are.
INLINE uint2 four_halves(StepWeights weights, float gain, uint index) {
    return index % 2 ? weights.vectors[index / 2].hi : weights.vectors[index / 2].lo;
}

#endif

// The rows of a reordered strip are one stream of bytes, whose cache lines they prefetch in turn.
INLINE void prefetch_weights(Row row, uint stage, uint k) {
    const uint rows = REORDERED ? STRIP_ROWS : 1, bytes = ROW_BYTES(STAGE_VALUES);
    FOR_EACH(turn, (bytes + 64 * ROW_LANES - 1) / (64 * ROW_LANES)) {
        uint line = (turn * ROW_LANES + LANE_PART) * rows;
#ifdef FORMAT
        line += row.strip_row;
#endif
        prefetch_line(row.start + min(stage * bytes * rows + 64 * line, ROW_BYTES(k) * rows - 1));
    }
}

// This lane's rows' part of instruction number `index` of a step.
INLINE Fragment fragment_of(const StepWeights *weights, const float *gains, uint index) {
    Fragment fragment;
    FOR_EACH(r, LANE_ROWS)
        FOR_EACH(i, PART / 2) {
            const uint2 halves = four_halves(weights[r], gains[r], index * PART / 2 + i);
            fragment[r * PART + 2 * i] = halves.x;
            fragment[r * PART + 2 * i + 1] = halves.y;
        }
    return fragment;
}

#endif
