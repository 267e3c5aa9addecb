// The fusion of the gate and up MUL_MATs or MUL_MAT_IDs of a feed-forward layer with their GLU, in decode. The first
// half of a group's rows are the gate's, and the second half are the same rows of up.
#include "elementwise/functions.h"
#include "matmul/mul_mat_vec_q.h"

FORMATS(quantized);

CONSTANT(Function, GLU);

// The rows of dst that a group computes: one block of Q8_1, for the down matmul that follows. ROWS is twice this.
EXPORT(GLU_ROWS, 32);

KERNEL mul_mat_vec_q_glu(WEIGHTS(gate), WEIGHTS(up), // with the same strides
                         SRC(src1), global float *dst, NULLABLE global BlockQ8_1 *dst_q8_1, float4 glu_parameters,
                         MUL_MAT_SHAPE, MUL_MAT_BATCH) {
    local float4 slm[SLM_VECTORS];

    const uint first_row = (uint)get_group_id(0) * GLU_ROWS, matrix = get_group_id(2);
    const Operands operands = LOCATE_OPERANDS(matrix, gate_strides);
    const ConstBytes weights = (own_row() < GLU_ROWS ? gate : up) + operands.src0;
    // Every row exists, but without the `min` Q6_K spills on Tiger Lake.
    const Block row =
        first_block(weights, gate_strides.y, min(first_row + own_row() % GLU_ROWS, n_rows - 1), REORDERED);

    float sums[MAX_VEC_COLUMNS];
    dot_slice(sums, row, own_slice(), SLICES, operands.has_expert ? k : 0, src1 + operands.src1, false);

    FOR_EACH(pass, PASSES) {
        share_sums(slm, sums, pass);
        if (!sub_group_finishes(GLU_ROWS)) continue;

        const Finish own = own_finish(slm, pass, GLU_ROWS);
        const float4 gates = sum_of_slices(own.slice_sums), ups = sum_of_slices(own.slice_sums + GLU_ROWS / 4);
        const ulong offset = operands.dst + (ulong)own.column * dst_stride + first_row + own.row;
        store4_and_quantize(dst, dst_q8_1, offset / 4, apply4(GLU, gates, ups, glu_parameters), own.is_wanted);
    }
}
