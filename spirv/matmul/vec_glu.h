// The body of the kernels that take a feed-forward layer's gate and up as the two inputs of one epilogue. The first
// half of a group's rows are the gate's, and the second half are the same rows of up.
#define USES_FORMAT(number) (GATE_TYPE == number || UP_TYPE == number)
#include "matmul/mul_mat_vec_q.h"

CONSTANT(Type, GATE_TYPE);
CONSTANT(Type, UP_TYPE);

// The rows of dst that a group computes: one block of Q8_1, for the down matmul that follows. ROWS is twice this.
EXPORT(GLU_ROWS, 32);
#define GLU_VECTORS (GLU_ROWS / 4)

KERNEL KERNEL_NAME(WEIGHTS(gate), WEIGHTS(up), // with the same strides if they have the same type
                   SRC(src1), global float *dst, NULLABLE global BlockQ8_1 *dst_q8_1, MUL_MAT_SHAPE, MUL_MAT_BATCH,
                   CHAINS) {
    DECLARE_CHAINS;
    local float4 slm[SLM_VECTORS];

    const uint first_row = (uint)get_group_id(0) * GLU_ROWS, matrix = get_group_id(2);
    const bool is_up = own_row() >= GLU_ROWS, has_other_type = GATE_TYPE != UP_TYPE && is_up;
    const Strides strides = has_other_type ? up_strides : gate_strides;
    const Operands operands = LOCATE_OPERANDS(matrix, strides);
    // Every row exists, but without the `min` Q6_K spills on Tiger Lake.
    const uint row_index = min(first_row + own_row() % GLU_ROWS, n_rows - 1);
    const Block row = first_block((is_up ? up : gate) + operands.src0, strides.y, row_index, REORDERED);

    float sums[MAX_COLUMNS];
    const uint length = operands.has_expert ? k : 0;
    // Two grids may not fit, so up's stays where it is unless it is the gate's.
    stage_grid((local uint4 *)slm, grid_of(GATE_TYPE));
#define DOT_SLICE(row, type) \
    dot_slice(sums, row, own_slice(), SLICES, length, (Src1){src1 + operands.src1, n_columns}, type, loads_of(type))
    if (has_other_type) DOT_SLICE(row, UP_TYPE);
    else DOT_SLICE(with_staged_grid(row, (local uint4 *)slm), GATE_TYPE);
    if (grid_of(GATE_TYPE).n_words) barrier(CLK_LOCAL_MEM_FENCE);

    // Each of the first items finishes four rows of one column. All lanes of their sub-groups take part in quantizing.
    const bool sub_group_finishes = LOCAL_ID - LOCAL_ID % LANES < PASS_COLUMNS * GLU_VECTORS;
    const uint vector = LOCAL_ID % GLU_VECTORS, column_in_pass = min(LOCAL_ID / GLU_VECTORS, PASS_COLUMNS - 1);
    FOR_EACH(pass, PASSES) {
        const uint column = pass * PASS_COLUMNS + column_in_pass;
        const uint4 at =
            dst_coordinates(first_row + 4 * vector, min(column, PRESENT_COLUMNS(n_columns) - 1), matrix, ne2);
        Loaded loaded;
        if (sub_group_finishes) load_operands(&loaded, chains, 0, at, true);
        share_sums(slm, sums, pass);
        if (!sub_group_finishes) continue;

        local const float4 *slice_sums = slm + column_in_pass * GROUP_SIZE / 4 + vector;
        float4 gates = 0, ups = 0;
        FOR_EACH(slice, SHARED_SLICES) {
            gates += slice_sums[slice * ROWS / 4];
            ups += slice_sums[slice * ROWS / 4 + GLU_VECTORS];
        }
        const ulong offset = operands.dst + (ulong)column * dst_stride + at.x;
        const bool is_wanted = LOCAL_ID < PASS_COLUMNS * GLU_VECTORS && column < PRESENT_COLUMNS(n_columns);
        store4_and_quantize(dst, dst_q8_1, offset / 4, run_chain4(chains, 0, &loaded, gates, ups, true), is_wanted);
    }
}
