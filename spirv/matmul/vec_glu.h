// The body of the kernels that take a feed-forward layer's gate and up as the two inputs of one epilogue. The first
// half of a group's rows are the gate's, and the second half are the same rows of up.
//
// With a shared expert, the grid has further matrices after the token's experts, which take its rows `n_rows` at a
// time. Its epilogue is chain 1.
#ifndef HAS_SHARED_EXPERT
#define SHARED_GATE_TYPE GATE_TYPE
#define SHARED_UP_TYPE GATE_TYPE
#endif
#define USES_FORMAT(number) \
    (GATE_TYPE == number || UP_TYPE == number || SHARED_GATE_TYPE == number || SHARED_UP_TYPE == number)
#include "matmul/mul_mat_vec_q.h"

CONSTANT(Type, GATE_TYPE);
CONSTANT(Type, UP_TYPE);
#ifdef HAS_SHARED_EXPERT
CONSTANT(Type, SHARED_GATE_TYPE);
CONSTANT(Type, SHARED_UP_TYPE);
#endif

// The rows of dst that a group computes: one block of Q8_1, for the down matmul that follows. ROWS is twice this.
EXPORT(GLU_ROWS, 32);
#define GLU_VECTORS (GLU_ROWS / 4)

KERNEL KERNEL_NAME(WEIGHTS(gate), WEIGHTS(up), // with the same strides if they have the same type
                   SRC(src1), global float *dst, Q8_1_OUTPUT, MUL_MAT_SHAPE, MUL_MAT_BATCH,
#ifdef HAS_SHARED_EXPERT
                   WEIGHTS(shared_gate), WEIGHTS(shared_up), global float *shared_dst,
                   NULLABLE global BlockQ8_1 *shared_dst_q8_1, uint shared_n_rows,
#endif
                   CHAINS) {
    DECLARE_CHAINS;
    local float4 slm[SLM_VECTORS];

#ifdef HAS_SHARED_EXPERT
    const uint2 group = tile_and_matrix(false);
#else
    const uint2 group = tile_and_matrix(HAS_SEVERAL_TOKENS);
#endif
    uint first_row = group.x * GLU_ROWS, matrix = group.y, chain = 0;
    const bool is_up = own_row() >= GLU_ROWS;
    ConstBytes weights = is_up ? up : gate;
    Strides strides = GATE_TYPE != UP_TYPE && is_up ? up_strides : gate_strides;
    Type type = is_up ? UP_TYPE : GATE_TYPE;
    Batch batch = BATCH;
#ifdef HAS_SHARED_EXPERT
    if (matrix >= ne2) {
        first_row += (matrix - ne2) * n_rows;
        if (first_row >= shared_n_rows) return;
        weights = is_up ? shared_up : shared_gate;
        strides = is_up ? shared_up_strides : shared_gate_strides;
        type = is_up ? SHARED_UP_TYPE : SHARED_GATE_TYPE;
        n_rows = shared_n_rows;
        dst = shared_dst;
        dst_q8_1 = shared_dst_q8_1;
        dst_q8_1_column_blocks = 0;
        chain = 1;
        matrix = 0;
        batch.ids = 0;
    }
#endif
    const Operands operands = locate_operands(matrix, batch, strides, src1_strides, n_columns, dst_stride);
    // Every row exists, but without the `min` Q6_K spills on Tiger Lake.
    const uint row_index = min(first_row + own_row() % GLU_ROWS, n_rows - 1);
    const Block row = first_block(weights + operands.src0, strides.y, row_index, REORDERED);

    float sums[MAX_COLUMNS];
    const uint length = operands.has_expert ? k : 0;
    // Two grids may not fit, so the others stay where they are unless they are the gate's.
    stage_grid((local uint4 *)slm, grid_of(GATE_TYPE));
#define DOT_SLICE(row, type) \
    dot_slice(sums, row, own_slice(), SLICES, length, src1 + operands.src1, type, loads_of(type))
    // There is one copy of the code for each type that occurs.
#define IS_NEW(type) (type != GATE_TYPE && type != UP_TYPE)
    if (IS_NEW(SHARED_UP_TYPE) && SHARED_UP_TYPE != SHARED_GATE_TYPE && type == SHARED_UP_TYPE)
        DOT_SLICE(row, SHARED_UP_TYPE);
    else if (IS_NEW(SHARED_GATE_TYPE) && type == SHARED_GATE_TYPE) DOT_SLICE(row, SHARED_GATE_TYPE);
    else if (UP_TYPE != GATE_TYPE && type == UP_TYPE) DOT_SLICE(row, UP_TYPE);
    else DOT_SLICE(with_staged_grid(row, (local uint4 *)slm), GATE_TYPE);
    if (grid_of(GATE_TYPE).n_words) barrier(CLK_LOCAL_MEM_FENCE);

    // Each of the first items finishes four rows of one column. All lanes of their sub-groups take part in quantizing.
    const bool sub_group_finishes = LOCAL_ID - LOCAL_ID % LANES < COLUMNS * GLU_VECTORS;
    const uint vector = LOCAL_ID % GLU_VECTORS, column = min(LOCAL_ID / GLU_VECTORS, PRESENT_COLUMNS(n_columns) - 1);
    const uint4 at = dst_coordinates(first_row + 4 * vector, column, matrix, ne2);
    Loaded loaded;
    if (sub_group_finishes) load_operands(&loaded, chains, chain, at, true);

    local const float4 *slice_sums = slm + COLUMN_IN_PASS(column) * GROUP_SIZE / 4 + vector;
    float4 gates = 0, ups = 0;
    FOR_EACH(pass, PASSES) {
        share_sums(slm, sums, pass);
        if (!sub_group_finishes || !IS_IN_PASS(column, pass)) continue;
        FOR_EACH(slice, SHARED_SLICES) {
            gates += slice_sums[slice * ROWS / 4];
            ups += slice_sums[slice * ROWS / 4 + GLU_VECTORS];
        }
    }
    if (!sub_group_finishes) return;
    const ulong offset = operands.dst + (ulong)column * dst_stride + at.x;
    const bool is_wanted = LOCAL_ID < PRESENT_COLUMNS(n_columns) * GLU_VECTORS;
    store4_and_quantize(dst, DST_Q8_1, offset / 4, run_chain4(chains, chain, &loaded, gates, ups, true), is_wanted);
}
