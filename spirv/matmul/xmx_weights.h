// How a sub-group of `mul_mat_xmx` reads its rows of weights, and turns them into operands of the matrix units.
#ifndef XMX_WEIGHTS_H
#define XMX_WEIGHTS_H
#include "common/matrix.h"
#include "matmul/src1_f16.h"
#include "quant/dequantize.h"
#include "quant/format_by_type.h"
#ifndef NVIDIA
#include "common/intel/inline_visa.h"
#endif

CONSTANT(Bool, REORDERED);
#ifndef USES_FORMAT
CONSTANT(Bool, SRC0_VECTORIZED);
// Whether float weights are read with 2D loads.
TUNED_CONSTANT(Bool, SRC0_2D_LOADS);
#endif

// In a step, a lane takes 32 values of each of its rows: one `StepWeights`.
#define STAGE_STEPS (STAGE_VALUES / 32 / ROW_LANES)
// How far ahead the weights are prefetched to L2. Arc A runs so many rows at once that three stages of them would not
// fit there. Experts, whose rows are short, still gain by three.
#define STAGES_AHEAD (SUB_GROUP == 8 && !SORTED_BY_EXPERT ? 1 : 3)

#if defined FORMAT || defined USES_FORMAT
#define IS_QUANTIZED 1
#else
#define IS_QUANTIZED 0
#endif

// TILE_ROWS rows of weights. Those past the matrix's last are that one again, or zeros.
typedef struct {
#if IS_QUANTIZED
    Block own[LANE_ROWS];
#else
    Row own[LANE_ROWS];
#endif
    float gains[LANE_ROWS];
    // These are the same for all lanes.
    ConstBytes matrix;
    ulong row_stride;
    uint first, n_rows, k;
} RowTile;

// The weights of one matmul.
typedef struct {
    ConstBytes matrix;
    ulong value_stride, row_stride;
    uint n_rows, k;
    global const uchar *row_gains; // of quantized weights: the exponent of each row's gain
    float gain;                    // of floats, which have it already
} Src0;

// With a compound literal NVIDIA's compiler keeps the rows in memory, and tests their flags in the loop.
INLINE void set_row_tile(RowTile *rows, Src0 src0, uint first_row, bool is_grid_staged, local const uint4 *grid) {
    rows->matrix = src0.matrix;
    rows->row_stride = src0.row_stride;
    rows->first = first_row;
    rows->n_rows = src0.n_rows;
    rows->k = src0.k;
    FOR_EACH(r, LANE_ROWS) {
        const uint row = min(first_row + lane_row(r), src0.n_rows - 1);
#if IS_QUANTIZED
        rows->own[r] = first_block(src0.matrix, src0.row_stride, row, REORDERED);
        if (is_grid_staged) rows->own[r] = with_staged_grid(rows->own[r], grid);
        rows->gains[r] = as_float((uint)src0.row_gains[row] << 23);
#else
        rows->own[r] = matrix_row(src0.matrix, (Strides)(src0.value_stride, src0.row_stride, 0, 0), row, false);
        rows->gains[r] = src0.gain;
#endif
    }
}

#if IS_QUANTIZED

#define IS_BF16(type) false
#define SUB_BLOCKS_OF(type) (format_of(type).block_values / SUB_BLOCK_VALUES)
#define ROW_BYTES(type, values) ((values) / SUB_BLOCK_VALUES * format_of(type).block_bytes / SUB_BLOCKS_OF(type))
#define HAS_LARGE_BLOCKS(type) (format_of(type).block_bytes > 160)
typedef SubBlock StepWeights;

// Past the row's end src1 is zero, so any sub-block will do there.
INLINE StepWeights load_step(Type type, const RowTile *rows, uint r, uint step, bool is_ahead) {
    const uint block_values = format_of(type).block_values, last = rows->k / block_values - 1;
    const uint index = step * ROW_LANES + LANE_PART, block = index / SUB_BLOCKS_OF(type);
    const bool may_be_past_end = block_values < STAGE_VALUES || is_ahead;
    return unpack_in_row(type, rows->own[r], may_be_past_end ? min(block, last) : block, index % SUB_BLOCKS_OF(type));
}

// The scale and the offset of a half of the sub-block, multiplied by `gain`.
INLINE float2 factors_of(Format format, StepWeights weights, float gain, bool is_high) {
    const bool has_own_scale = is_high && format.scale_per_half;
    return (float2)(gain * (has_own_scale ? weights.scale.y : weights.scale.x),
                    format.has_offset ? gain * (has_own_scale ? weights.offset.y : weights.offset.x) : -0.0f);
}

// This lane's rows' part of instruction number `index` of a step.
INLINE Fragment fragment_of(Type type, const StepWeights *weights, const float *gains, uint index) {
#ifdef NVIDIA
    Fragment fragment;
    FOR_EACH(r, LANE_ROWS) {
        const float2 factors = factors_of(format_of(type), weights[r], gains[r], index >= 4);
        const uint bytes = word_of(index >= 4 ? weights[r].high : weights[r].low, index % 4);
        const uint2 halves = scale_bytes(bytes, factors.x, factors.y);
        fragment[2 * r] = halves.x;
        fragment[2 * r + 1] = halves.y;
    }
    return fragment;
#else
    const float2 factors = factors_of(format_of(type), *weights, *gains, index);
    return scale_16_bytes(index ? weights->high : weights->low, factors.x, factors.y);
#endif
}

#else
#include "matmul/xmx_floats.h"

// Only for prefetching, which strided rows go without.
#define ROW_BYTES(type, values) (SRC0_VECTORIZED ? 2 * (values) : 0)

INLINE StepWeights load_step(Type type, const RowTile *rows, uint r, uint step, bool is_ahead) {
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
INLINE void prefetch_rows(Type type, const RowTile *rows, uint stage) {
    const uint n_rows = REORDERED ? STRIP_ROWS : 1, bytes = ROW_BYTES(type, STAGE_VALUES);
    FOR_EACH(r, LANE_ROWS)
        FOR_EACH(turn, (bytes + 64 * ROW_LANES - 1) / (64 * ROW_LANES)) {
            uint line = (turn * ROW_LANES + LANE_PART) * n_rows;
#if IS_QUANTIZED
            line += rows->own[r].strip_row;
#endif
            prefetch_line(rows->own[r].start +
                          min(stage * bytes * n_rows + 64 * line, ROW_BYTES(type, rows->k) * n_rows - 1));
        }
}

#if HAS_2D_LOADS && IS_QUANTIZED
// A strip is one stream of bytes, 16 lines of which last for two steps or nearly. A long block's fields lie all over
// it.
#define HAS_2D_PREFETCHES REORDERED
#define STEPS_AHEAD(type) (SUB_BLOCKS_OF(type) / 2 + 4)

INLINE void prefetch_step(Type type, const RowTile *rows, uint step, bool is_odd) {
    if (is_odd && ROW_BYTES(type, 64) <= 64) return;
    const ConstBytes strip = rows->matrix + min(rows->first, rows->n_rows - STRIP_ROWS) * rows->row_stride;
    const uint skew = (size_t)strip % 64, height = (skew + STRIP_ROWS * ROW_BYTES(type, rows->k)) / 64;
    prefetch_16_lines(strip - skew, height, step * ROW_BYTES(type, STRIP_ROWS * SUB_BLOCK_VALUES) / 64);
}
#elif HAS_2D_LOADS
#define HAS_2D_PREFETCHES SRC0_2D_LOADS
#define STEPS_AHEAD(type) 3

INLINE void prefetch_step(Type type, const RowTile *rows, uint step, bool is_odd) {
    prefetch_16_rows(rows->matrix, 2 * rows->k, rows->n_rows, rows->row_stride, (int2)(32 * step, rows->first));
}
#endif

#if HAS_2D_LOADS
// Those that no step before `stage` has prefetched.
INLINE void prefetch_first_weights(Type type, const RowTile *rows, uint stage) {
    FOR_EACH(step, HAS_2D_PREFETCHES ? STEPS_AHEAD(type) : 0)
        prefetch_step(type, rows, stage * STAGE_STEPS + step, step % 2);
}
#endif

// The weights of a later step than this one. The loop waits for each load of weights at once, so where 2D prefetches
// can bring them as far as L1, those are used.
INLINE void prefetch_weights(Type type, const RowTile *rows, uint stage, uint step) {
#if HAS_2D_LOADS
    if (HAS_2D_PREFETCHES) {
        prefetch_step(type, rows, stage * STAGE_STEPS + step + STEPS_AHEAD(type), (step + STEPS_AHEAD(type)) % 2);
        return;
    }
#endif
    if (step == 0) prefetch_rows(type, rows, stage + STAGES_AHEAD);
}

#endif
