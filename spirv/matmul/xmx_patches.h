// Stands in for xmx_weights.h where the rows of src0 are the patches of an image, which are never written out.
//
// src0 is a copy of the image in F16 that includes the padding, and has each pixel's channels side by side. A patch is
// thus runs of neighbouring channels, and these lie equally far from the first pixel in every patch.
#ifndef XMX_PATCHES_H
#define XMX_PATCHES_H
#include "common/matrix.h"
#include "matmul/src1_f16.h"
#include "matmul/xmx_floats.h"
#include "quant/dequantize.h"
#ifndef NVIDIA
#include "common/intel/inline_visa.h"
#endif

// Whether a tile's patches lie equally far apart, so that one 2D load takes a run of each.
TUNED_CONSTANT(Bool, SRC0_2D_LOADS);

EXPORT(RUN_CHANNELS, 32);

// The strides are in bytes.
//   positions   of the patches: (across, down, in depth, images)
//   runs        of one patch: (in a pixel, across, down, in depth)
#define PATCH_LAYOUT \
    GROUP(PatchLayout, layout, Extent positions, uint4 position_strides, Extent runs, uint4 run_strides)

#define IS_QUANTIZED 0
#define STAGE_STEPS (STAGE_VALUES / RUN_CHANNELS / ROW_LANES)

// TILE_ROWS patches. Those past the last are that one again, or zeros.
typedef struct {
    ConstBytes own[LANE_ROWS];
    float gains[LANE_ROWS];
    // These are the same for all lanes.
    ConstBytes first;
    uint pitch, height, n_runs;
    Extent runs;
    uint4 run_strides;
} RowTile;

INLINE uint offset_of(uint index, Extent extent, uint4 strides) {
    const uint4 offsets = unravel(index, extent) * strides;
    return offsets.x + offsets.y + offsets.z + offsets.w;
}

// Of the patches from `first` on. The launch has those up to `last`.
INLINE RowTile patch_tile(ConstBytes image, uint first, uint last, float gain, Extent positions, uint4 position_strides,
                          Extent runs, uint4 run_strides) {
    first = min(first, last);
    RowTile tile = {.first = image + offset_of(first, positions, position_strides),
                    .pitch = position_strides.x,
                    .height = min(last - first + 1, (uint)TILE_ROWS),
                    .n_runs = element_count(runs),
                    .runs = runs,
                    .run_strides = run_strides};
    FOR_EACH(r, LANE_ROWS) {
        tile.own[r] = image + offset_of(min(first + lane_row(r), last), positions, position_strides);
        tile.gains[r] = gain;
    }
    return tile;
}

// Beyond the last run it gives that one's.
INLINE uint run_offset(const RowTile *rows, uint run) {
    return offset_of(min(run, rows->n_runs - 1), rows->runs, rows->run_strides);
}

// Runs beyond the last are zeros, since src1's zeros would turn an infinite pixel into NaN.
INLINE StepWeights load_step(Type type, const RowTile *rows, uint r, uint step, bool is_ahead) {
#if HAS_2D_LOADS
    if (SRC0_2D_LOADS) {
        const ConstBytes run = rows->first + run_offset(rows, step);
        const int x = step < rows->n_runs ? 0 : RUN_CHANNELS;
        return (uint16)(load_fragment(run, 2 * RUN_CHANNELS, rows->height, rows->pitch, (int2)(x, 0)),
                        load_fragment(run, 2 * RUN_CHANNELS, rows->height, rows->pitch, (int2)(x + 16, 0)));
    }
#endif
    uint4 vectors[4];
    FOR_EACH(i, 4) {
        const uint run = step * ROW_LANES + i * ROW_LANES / 4, in_run = i * ROW_LANES % 4 + LANE_PART;
        vectors[i] = ((global const uint4 *)(rows->own[r] + run_offset(rows, run)))[in_run];
        vectors[i] &= run < rows->n_runs ? ~0u : 0;
    }
    return (uint16)(vectors[0], vectors[1], vectors[2], vectors[3]);
}

// Neighbouring patches bring most pixels to the caches for each other, so only 2D prefetches pay for their
// instructions.
#define STEPS_AHEAD 3

INLINE void prefetch_step(const RowTile *rows, uint step) {
#if HAS_2D_LOADS
    if (SRC0_2D_LOADS)
        prefetch_16_rows(rows->first + run_offset(rows, step), 2 * RUN_CHANNELS, rows->height, rows->pitch, 0);
#endif
}

INLINE void prefetch_first_weights(Type type, const RowTile *rows, uint stage) {
    FOR_EACH(step, STEPS_AHEAD) prefetch_step(rows, stage * STAGE_STEPS + step);
}

INLINE void prefetch_weights(Type type, const RowTile *rows, uint stage, uint step) {
    prefetch_step(rows, stage * STAGE_STEPS + step + STEPS_AHEAD);
}

#endif
