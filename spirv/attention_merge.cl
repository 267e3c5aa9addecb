// Merges the means that attention's key splits found, in a fixed order. A group takes one head of one token, and an
// item four values of a slice of the splits. `quantized` is null, or gets the result as activations.
#include "constants.h"
#include "quant/q8_1.h"
#include "common/reduce.h"

KERNEL attention_merge(global const float4 *restrict means, global const float *restrict log_weights,
                       global float *result, global BlockQ8_1 *quantized, uint splits) {
    local float weights[MAX_GROUP_SIZE], peak_slots[REDUCTION_SLOTS], total_slots[REDUCTION_SLOTS];
    local float4 parts[MAX_GROUP_SIZE];

    const size_t row = get_group_id(0);
    const float log_weight = LOCAL_ID < splits ? log_weights[row * splits + LOCAL_ID] : -INFINITY;
    const float weight = exp(log_weight - fmax(group_max(log_weight, peak_slots), -FLT_MAX));
    weights[LOCAL_ID] = weight;
    const float total = group_sum(weight, total_slots);

    const uint fours = VALUE_SIZE / 4, slices = GROUP_SIZE / fours, four = LOCAL_ID % fours;
    float4 sum = 0;
#pragma unroll 8
    for (uint split = LOCAL_ID / fours; split < splits; split += slices)
        sum += weights[split] * means[(row * splits + split) * fours + four];
    parts[LOCAL_ID] = sum;
    barrier(CLK_LOCAL_MEM_FENCE);

    if (LOCAL_ID - LANE >= fours) return;
    sum = 0;
    for (uint slice = 0; slice < slices; slice++) sum += parts[slice * fours + four];
    store4_and_quantize(result, quantized, row * fours + four, total == 0 ? 0 : sum / total, LOCAL_ID < fours);
}
