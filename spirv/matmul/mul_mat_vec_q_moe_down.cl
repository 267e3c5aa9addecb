// An MoE layer's down MUL_MAT_ID in decode, with the sum over each token's experts. The grid is (row tiles, 1, tokens).
// A group's slices take turns among the token's experts. That needs reordered weights, and COLUMNS of 1.
#include "matmul/mul_mat_vec_q.h"
#include "moe/reduce_chains.h"

FORMATS(quantized);

CONSTANT(uint, USED_EXPERTS);

#define EXPERT_SLICES (SLICES / USED_EXPERTS)

KERNEL mul_mat_vec_q_moe_down(WEIGHTS(src0), SRC(src1),
                              global float *dst, // a column for each token
                              MUL_MAT_SHAPE, MUL_MAT_BATCH, CHAINS) {
    DECLARE_CHAINS;
    local float4 slm[SLM_VECTORS];
    local float *slice_sums = (local float *)slm;

    const uint row_index = (uint)get_group_id(0) * ROWS + own_row(), last_row = min(row_index, n_rows - 1);
    const uint token = get_group_id(2), slot = own_slice() % USED_EXPERTS;
    const Operands operands = LOCATE_OPERANDS(token * USED_EXPERTS + slot, src0_strides);
    const Block row = first_block(src0 + operands.src0, src0_strides.y, last_row, REORDERED);

    float sums[MAX_VEC_COLUMNS];
    dot_slices(sums, slm, row, own_slice() / USED_EXPERTS, EXPERT_SLICES, operands.has_expert ? k : 0,
               (Src1){src1 + operands.src1, 1}, OWN_FORMAT, LOADS);

    // The first slice of each expert finishes that expert's term, and the very first slice the sum of the terms.
    const bool finishes_term = own_slice() < USED_EXPERTS, finishes_sum = own_slice() == 0 && row_index < n_rows;
    Loaded for_term, for_sum;
    if (finishes_term) load_operands(&for_term, chains, CHAIN_OF_TERMS, (uint4)(last_row, slot, token, 0), false);
    if (finishes_sum) load_operands(&for_sum, chains, CHAIN_OF_SUM, (uint4)(row_index, token, 0, 0), false);
    if (EXPERT_SLICES > 1) {
        slice_sums[LOCAL_ID] = sums[0];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    if (finishes_term) {
        float term = sums[0];
        FOR_EACH(other, EXPERT_SLICES - 1) term += slice_sums[LOCAL_ID + (other + 1) * USED_EXPERTS * ROWS];
        slice_sums[LOCAL_ID] = run_chain(chains, CHAIN_OF_TERMS, &for_term, term);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    if (finishes_sum) {
        float sum = 0;
        FOR_EACH(term, USED_EXPERTS) sum += slice_sums[term * ROWS + LOCAL_ID];
        dst[(ulong)token * dst_stride + row_index] = run_chain(chains, CHAIN_OF_SUM, &for_sum, sum);
    }
}
