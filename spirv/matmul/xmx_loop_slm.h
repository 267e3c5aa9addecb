// The loop of `mul_mat_xmx` on chips without 2D loads. Each item copies some of the `uint4`s of a stage of src1 to SLM.
// Where two stages fit, they alternate, which saves a barrier.
#define STAGE_VECTORS (COLUMNS * STAGE_VALUES / 8)
#define COPIES ((STAGE_VECTORS + GROUP_SIZE - 1) / GROUP_SIZE)
#define MAX_COPIES 16
// A format's grid takes the end of the array. On Intel's chips a kernel may have no more SLM than the widest stage.
#ifdef NVIDIA
#define SLM_VECTORS (MAX_COLUMNS * STAGE_VALUES / 8 + GRID_ROOM)
#else
#define SLM_VECTORS (MAX_COLUMNS * STAGE_VALUES / 8)
#endif
#define STAGES_GRID (GRID_ROOM > 0 && STAGE_VECTORS + GRID_ROOM <= SLM_VECTORS)
#define HAS_TWO_STAGES (2 * STAGE_VECTORS + GRID_ROOM <= SLM_VECTORS)

INLINE void load_src1_stage(uint4 *copies, Src1Lines src1, uint stage) {
    global const uint4 *lines = (global const uint4 *)src1.lines + 2 * src1.first_column;
    FOR_EACH(copy, COPIES) {
        const uint vector = (copy * GROUP_SIZE + LOCAL_ID) % STAGE_VECTORS;
        const uint line = stage * (STAGE_VALUES / 16) + vector / (2 * COLUMNS);
        copies[copy] = lines[line * 2 * src1.n_columns + vector % (2 * COLUMNS)];
    }
}

INLINE void multiply_step(Type type, RowTileSums *sums, const RowTile *rows, StepWeights (*weights)[LANE_ROWS],
                          local const uint4 *tiles) {
    FOR_EACH(tile, 2 * ROW_LANES) {
        Fragment fragments[MAX_ROW_TILES];
        FOR_EACH(t, ROW_TILES) fragments[t] = fragment_of(type, weights[t], rows[t].gains, tile);
        FOR_EACH(c, COLUMNS / 8) {
            const Tile loaded = load_tile(tiles + (tile * (COLUMNS / 8) + c) * TILE_VECTORS);
            FOR_EACH(t, ROW_TILES) sums[t][c] = multiply_add(fragments[t], loaded, sums[t][c], IS_BF16(type));
        }
    }
}

// With READ_AHEAD, `next` has the step's weights, and gets those of the one after.
INLINE void take_step(Type type, RowTileSums *sums, const RowTile *rows, StepWeights (*next)[LANE_ROWS], uint stage,
                      uint step, local const uint4 *staged) {
    const uint own_step = stage * STAGE_STEPS + step;
    StepWeights weights[MAX_ROW_TILES][LANE_ROWS];
    FOR_EACH(t, ROW_TILES)
        FOR_EACH(r, LANE_ROWS) {
            weights[t][r] = READ_AHEAD ? next[t][r] : load_step(type, rows + t, r, own_step, false);
            if (READ_AHEAD) next[t][r] = load_step(type, rows + t, r, own_step + 1, true);
        }
    multiply_step(type, sums, rows, weights, staged + step * STAGE_VECTORS / STAGE_STEPS);
}

INLINE void multiply_stages(Type type, RowTileSums *sums, const RowTile *rows, Src1Lines src1, uint begin, uint end,
                            local uint4 *staged) {
    StepWeights next[MAX_ROW_TILES][LANE_ROWS];
    uint4 copies[MAX_COPIES];
    if (READ_AHEAD) {
        FOR_EACH(t, ROW_TILES)
            FOR_EACH(r, LANE_ROWS) next[t][r] = load_step(type, rows + t, r, begin * STAGE_STEPS, true);
        load_src1_stage(copies, src1, begin);
    }

    NO_UNROLL for (uint stage = begin; stage < end; stage++) {
        FOR_EACH(t, ROW_TILES) prefetch_weights(type, rows + t, stage, 0);
        local uint4 *own = staged + (HAS_TWO_STAGES ? stage % 2 * STAGE_VECTORS : 0);
        if (!READ_AHEAD) load_src1_stage(copies, src1, stage);
        if (!HAS_TWO_STAGES) barrier(CLK_LOCAL_MEM_FENCE);
        FOR_EACH(copy, COPIES) {
            const uint vector = copy * GROUP_SIZE + LOCAL_ID;
            if (vector < STAGE_VECTORS || STAGE_VECTORS % GROUP_SIZE == 0) own[vector] = copies[copy];
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        if (READ_AHEAD) load_src1_stage(copies, src1, min(stage + 1, end - 1));

        // Unrolled steps share the loads of a long block, and Arc A has no registers to keep those of the largest.
        if (SUB_GROUP == 8 && HAS_LARGE_BLOCKS(type)) {
            NO_UNROLL for (uint step = 0; step < STAGE_STEPS; step++)
                take_step(type, sums, rows, next, stage, step, own);
        } else {
            FOR_EACH(step, STAGE_STEPS) take_step(type, sums, rows, next, stage, step, own);
        }
    }
}
