// Merges the means that attention's key splits found, in a fixed order. A group takes one head of one token, and an
// item four values of a slice of the splits. `quantized` is null, or gets the result as activations.
#include "activation.h"
#include "reduce.h"

KERNEL attention_merge(global const float4 *restrict means, global const float *restrict log_weights,
                       global float *result, global Activation *quantized, uint splits) {
    local float weights[MAX_GROUP], peak_slots[REDUCTION_SLOTS], total_slots[REDUCTION_SLOTS];
    local float4 parts[MAX_GROUP];

    const size_t row = get_group_id(0);
    const float log_weight = ITEM < splits ? log_weights[row * splits + ITEM] : -INFINITY;
    const float weight = exp(log_weight - fmax(group_max(log_weight, peak_slots), -FLT_MAX));
    weights[ITEM] = weight;
    const float total = group_sum(weight, total_slots);

    const uint fours = VALUE_SIZE / 4, slices = GROUP_SIZE / fours, four = ITEM % fours;
    float4 sum = 0;
#pragma unroll 8
    for (uint split = ITEM / fours; split < splits; split += slices)
        sum += weights[split] * means[(row * splits + split) * fours + four];
    parts[ITEM] = sum;
    barrier(CLK_LOCAL_MEM_FENCE);

    if (ITEM - LANE >= fours) return;
    sum = 0;
    for (uint slice = 0; slice < slices; slice++) sum += parts[slice * fours + four];
    store_four(result, quantized, row * fours + four, total == 0 ? 0 : sum / total, ITEM < fours);
}
