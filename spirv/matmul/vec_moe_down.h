// The body of the kernels that sum a token's experts as they multiply. The grid is (row tiles, 1, tokens). A group's
// slices take turns among the token's experts. That needs reordered weights, and COLUMNS of 1.
//
// A shared expert gets further slices, as many as SHARED_SLOTS experts have. Its product is the second input of the
// sum's chain.
#ifdef HAS_SHARED_EXPERT
#define USES_FORMAT(number) (ROUTED_TYPE == number || SHARED_TYPE == number)
#endif
#include "matmul/mul_mat_vec_q.h"
#include "moe/reduce_chains.h"

CONSTANT(uint, USED_EXPERTS);
#ifdef HAS_SHARED_EXPERT
CONSTANT(Type, ROUTED_TYPE);
CONSTANT(Type, SHARED_TYPE);
CONSTANT(uint, SHARED_SLOTS);
#else
FORMATS(quantized);
#define SHARED_SLOTS 0
#endif

#define EXPERT_SLICES (SLICES / (USED_EXPERTS + SHARED_SLOTS))
#define ROUTED_SLICES (USED_EXPERTS * EXPERT_SLICES)

KERNEL KERNEL_NAME(WEIGHTS(src0), SRC(src1),
                   global float *dst, // a column for each token
                   MUL_MAT_SHAPE, MUL_MAT_BATCH,
#ifdef HAS_SHARED_EXPERT
                   WEIGHTS(shared_src0), ConstBytes restrict shared_src1, uint shared_k,
#endif
                   CHAINS) {
    DECLARE_CHAINS;
    local float4 slm[SLM_VECTORS];
    local float *slice_sums = (local float *)slm;

    const uint2 group = tile_and_matrix(!SHARED_SLOTS && get_num_groups(2) > 1);
    const uint row_index = group.x * ROWS + own_row(), last_row = min(row_index, n_rows - 1);
    const uint token = group.y, slot = own_slice() % USED_EXPERTS;
    const Operands operands = LOCATE_OPERANDS(token * USED_EXPERTS + slot, src0_strides);
    Block row = first_block(src0 + operands.src0, src0_strides.y, last_row, REORDERED);
    ConstBytes column = src1 + operands.src1;
    uint slice = own_slice() / USED_EXPERTS, n_slices = EXPERT_SLICES, length = operands.has_expert ? k : 0;

    float sums[MAX_VEC_COLUMNS];
#ifdef HAS_SHARED_EXPERT
    const bool is_shared = own_slice() >= ROUTED_SLICES;
    if (is_shared) {
        row = first_block(shared_src0, shared_src0_strides.y, last_row, REORDERED);
        column = shared_src1;
        slice = own_slice() - ROUTED_SLICES;
        n_slices = SHARED_SLOTS * EXPERT_SLICES;
        length = shared_k;
    }
    // Two grids may not fit, so the shared expert's stays where it is unless it is the others'.
    stage_grid((local uint4 *)slm, grid_of(ROUTED_TYPE));
#define DOT_SLICE(row, type) dot_slice(sums, row, slice, n_slices, length, column, type, loads_of(type))
    if (SHARED_TYPE != ROUTED_TYPE && is_shared) DOT_SLICE(row, SHARED_TYPE);
    else DOT_SLICE(with_staged_grid(row, (local uint4 *)slm), ROUTED_TYPE);
    if (grid_of(ROUTED_TYPE).n_words) barrier(CLK_LOCAL_MEM_FENCE);
#else
    dot_slices(sums, slm, row, slice, n_slices, length, column, OWN_FORMAT, LOADS);
#endif

    // The first slice of each expert finishes that expert's term, and the very first slice the sum of the terms.
    const bool finishes_term = own_slice() < USED_EXPERTS, finishes_sum = own_slice() == 0 && row_index < n_rows;
    Loaded for_term, for_sum;
    if (finishes_term) load_operands(&for_term, chains, CHAIN_OF_TERMS, (uint4)(last_row, slot, token, 0), false);
    if (finishes_sum) load_operands(&for_sum, chains, CHAIN_OF_SUM, (uint4)(row_index, token, 0, 0), false);
    if (EXPERT_SLICES > 1 || SHARED_SLOTS) slice_sums[LOCAL_ID] = sums[0];
    if (EXPERT_SLICES > 1) barrier(CLK_LOCAL_MEM_FENCE);
    if (finishes_term) {
        float term = sums[0];
        FOR_EACH(other, EXPERT_SLICES - 1) term += slice_sums[LOCAL_ID + (other + 1) * USED_EXPERTS * ROWS];
        slice_sums[LOCAL_ID] = run_chain(chains, CHAIN_OF_TERMS, &for_term, term);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    if (finishes_sum) {
        float sum = 0, shared_sum = 0;
        FOR_EACH(term, USED_EXPERTS) sum += slice_sums[term * ROWS + LOCAL_ID];
        FOR_EACH(i, SHARED_SLOTS * EXPERT_SLICES) shared_sum += slice_sums[(ROUTED_SLICES + i) * ROWS + LOCAL_ID];
        dst[(ulong)token * dst_stride + row_index] =
            run_steps(chains, CHAIN_OF_SUM, for_sum.values[0], sum, shared_sum);
    }
}
