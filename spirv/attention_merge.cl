// Merges the means that attention's key splits found, in a fixed order. An item takes one value of the result.
#include "tensor.h"

KERNEL attention_merge(global const float *restrict means, global const float *restrict log_weights,
                       global float *result, uint rows, uint splits) {
    const uint row = global_item() / VALUE_SIZE, value = global_item() % VALUE_SIZE;
    if (row >= rows) return;
    log_weights += row * splits;
    means += (ulong)row * splits * VALUE_SIZE + value;

    float peak = -FLT_MAX, total = 0, sum = 0;
    for (uint split = 0; split < splits; split++) peak = fmax(peak, log_weights[split]);
#pragma unroll 8
    for (uint split = 0; split < splits; split++) {
        const float weight = exp(log_weights[split] - peak);
        total += weight;
        sum += weight * means[split * VALUE_SIZE];
    }
    result[global_item()] = total == 0 ? 0 : sum / total;
}
