// The last step of FLASH_ATTN_EXT when its keys are split: combines the splits' means of V, in a fixed order. A group
// takes one part of one head of one token. An item first has the weight of one split, and then a `float4` of a slice of
// the splits.
#include "common/reduce.h"
#include "elementwise/chain.h"
#include "quant/q8_1.h"

CONSTANT(uint, V_HEAD_SIZE);
CONSTANT(uint, HEAD_PARTS);

#define PART_VECTORS (V_HEAD_SIZE / 4 / HEAD_PARTS)
#define SLICES (GROUP_SIZE / PART_VECTORS)

KERNEL flash_attn_combine(global const float4 *restrict split_means, global const float *restrict split_log_weights,
                          global float *dst, Q8_1_OUTPUT,
                          uint n_splits, // at most GROUP_SIZE
                          Extent rows,   // (1, dst's other three sizes)
                          CHAINS) {
    DECLARE_CHAINS;
    local float weights[MAX_GROUP_SIZE], max_slots[REDUCTION_SLOTS], total_slots[REDUCTION_SLOTS];
    local float4 slice_sums[MAX_GROUP_SIZE];

    const size_t row = get_group_id(0);
    const uint row_vectors = V_HEAD_SIZE / 4, vector = get_group_id(1) * PART_VECTORS + LOCAL_ID % PART_VECTORS;
    global const float4 *means = split_means + row * n_splits * row_vectors + vector;
    const float log_weight = LOCAL_ID < n_splits ? split_log_weights[row * n_splits + LOCAL_ID] : -INFINITY;
    NO_UNROLL for (uint split = LOCAL_ID / PART_VECTORS; split < n_splits; split += SLICES)
        prefetch_line((ConstBytes)(means + split * row_vectors));
    const float weight = exp(log_weight - fmax(group_max(log_weight, max_slots), -FLT_MAX));
    weights[LOCAL_ID] = weight;
    const float total = group_sum(weight, total_slots);

    float4 sum = 0;
#pragma unroll 8
    for (uint split = LOCAL_ID / PART_VECTORS; split < n_splits; split += SLICES) {
        // A split without weight may have stored no mean. A branch would delay the loads.
        const uint kept_bits = weights[split] != 0 ? ~0u : 0;
        sum += weights[split] * as_float4(as_uint4(means[split * row_vectors]) & kept_bits);
    }
    slice_sums[LOCAL_ID] = sum;
    barrier(CLK_LOCAL_MEM_FENCE);

    // Whole sub-groups stay, since all their lanes take part in quantizing.
    if (LOCAL_ID - LANE >= PART_VECTORS) return;
    sum = 0;
    for (uint slice = 0; slice < SLICES; slice++) sum += slice_sums[slice * PART_VECTORS + LOCAL_ID % PART_VECTORS];
    const uint4 at = (uint4)(4 * vector, unravel(row, rows).yzw);
    const float4 values = chain4_at(chains, 0, at, total == 0 ? 0 : sum / total, true);
    store4_and_quantize(dst, DST_Q8_1, row * row_vectors + vector, values, LOCAL_ID < PART_VECTORS);
}
