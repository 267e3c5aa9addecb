// The loop of `mul_mat_xmx` on chips with 2D loads, by which each sub-group reads src1 for itself, 16 columns at a
// time.
//
// Left to itself, Intel's compiler orders the loop for the fewest registers, and so waits for each load where it
// starts. Here each block's columns are loaded while the block before is multiplied, and `keep_order` makes it stay so.
#define BLOCKS (COLUMNS / 16)
// SLM has only the grid of a format that has one.
#define STAGES_GRID (GRID_ROOM > 0)
#define SLM_VECTORS (MAX_GRID_ROOM ? MAX_GRID_ROOM : 1)

// Neighbouring sub-blocks share most of their loads, which the compiler sees only if no 2D load lies between them.
#if IS_QUANTIZED
#define UNPACKED_STEPS 2
#else
#define UNPACKED_STEPS 1
#endif

// What a step leaves for the next.
typedef struct {
    Tile tiles[2][4]; // of the even blocks and of the odd ones, counted from the stage's start
    Fragment fragments[2][MAX_ROW_TILES];
    StepWeights weights[UNPACKED_STEPS][MAX_ROW_TILES];
} Pipeline;

// `step` counts from the start of K. `block` may be the one after its last.
INLINE void load_block(Tile *tiles, Src1Lines src1, uint step, uint block) {
    const uint first = (step + block / BLOCKS) * src1.n_columns + src1.first_column + block % BLOCKS * 16;
    load_16_lines(src1.lines, src1.n_stages * STAGE_STEPS * src1.n_columns, first, tiles);
}

// The group's sub-groups share this.
INLINE void prefetch_src1(Src1Lines src1, uint stage) {
    FOR_EACH(turn, (STAGE_STEPS * COLUMNS + GROUP_SIZE - 1) / GROUP_SIZE) {
        const uint i = (turn * GROUP_SIZE / SUB_GROUP + sub_group_id()) % (STAGE_STEPS * BLOCKS);
        const uint first = (stage * STAGE_STEPS + i / BLOCKS) * src1.n_columns + src1.first_column + i % BLOCKS * 16;
        prefetch_16_lines(src1.lines, src1.n_stages * STAGE_STEPS * src1.n_columns, first);
    }
}

INLINE void unpack_steps(Type type, Pipeline *pipeline, const RowTile *rows, uint first_step) {
    FOR_EACH(t, ROW_TILES)
        FOR_EACH(i, UNPACKED_STEPS) pipeline->weights[i][t] = load_step(type, rows + t, 0, first_step + i, false);
}

INLINE void start_block(Pipeline *pipeline, Src1Lines src1, uint stage, uint step, uint block) {
    const uint ahead = block + READ_AHEAD;
    const uint in_stage = step * BLOCKS + ahead;
    if (in_stage < STAGE_STEPS * BLOCKS)
        load_block(pipeline->tiles[in_stage % 2], src1, stage * STAGE_STEPS + step, ahead);
    keep_order();
}

INLINE void multiply_side(Type type, RowTileSums *sums, const Pipeline *pipeline, uint step, uint block, uint side) {
    const Tile *tiles = pipeline->tiles[(step * BLOCKS + block) % 2] + 2 * side;
    FOR_EACH(t, ROW_TILES)
        FOR_EACH(c, 2) {
            Sums *sum = &sums[t][2 * block + c];
            *sum = multiply_add(pipeline->fragments[side][t], tiles[c], *sum, IS_BF16(type));
        }
}

// The other work is spread over the blocks, so that the matrix units never wait long for a sub-group.
INLINE void multiply_step(Type type, RowTileSums *sums, Pipeline *pipeline, const RowTile *rows, Src1Lines src1,
                          uint stage, uint step) {
    const uint last = BLOCKS - 1, next_weights = (step + 1) % UNPACKED_STEPS;
    const bool has_next = step + 1 < STAGE_STEPS;
    start_block(pipeline, src1, stage, step, 0);
    if (has_next && next_weights == 0) unpack_steps(type, pipeline, rows, stage * STAGE_STEPS + step + 1);
    FOR_EACH(block, last) {
        FOR_EACH(side, 2) multiply_side(type, sums, pipeline, step, block, side);
        keep_order();
        start_block(pipeline, src1, stage, step, block + 1);
    }
    FOR_EACH(side, 2) {
        multiply_side(type, sums, pipeline, step, last, side);
        FOR_EACH(t, has_next ? ROW_TILES : 0)
            pipeline->fragments[side][t] = fragment_of(type, pipeline->weights[next_weights] + t, rows[t].gains, side);
    }
    FOR_EACH(t, ROW_TILES) prefetch_weights(type, rows + t, stage, step);
    if (step == 0) prefetch_src1(src1, stage + 1);
    keep_order();
}

INLINE void multiply_stages(Type type, RowTileSums *sums, const RowTile *rows, Src1Lines src1, uint begin, uint end,
                            local uint4 *slm) {
    FOR_EACH(t, ROW_TILES) prefetch_first_weights(type, rows + t, begin);
    prefetch_src1(src1, begin);

    // A loop over the steps would be too long for the compiler to unroll.
    _Static_assert(STAGE_STEPS == 4, "");
    NO_UNROLL for (uint stage = begin; stage < end; stage++) {
        // Nothing is loaded for the next stage, since the compiler would copy it at the loop's end, and spill.
        Pipeline pipeline;
        if (READ_AHEAD) load_block(pipeline.tiles[0], src1, stage * STAGE_STEPS, 0);
        unpack_steps(type, &pipeline, rows, stage * STAGE_STEPS);
        FOR_EACH(side, 2)
            FOR_EACH(t, ROW_TILES)
                pipeline.fragments[side][t] = fragment_of(type, pipeline.weights[0] + t, rows[t].gains, side);
        keep_order();
        multiply_step(type, sums, &pipeline, rows, src1, stage, 0);
        multiply_step(type, sums, &pipeline, rows, src1, stage, 1);
        multiply_step(type, sums, &pipeline, rows, src1, stage, 2);
        multiply_step(type, sums, &pipeline, rows, src1, stage, 3);
    }
}
