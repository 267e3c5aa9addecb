// Soft-max of each scaled and masked row. A group takes one row. The mask and the sinks may be null.
#include "alibi.h"
#include "reduce.h"
#include "tensor.h"

INLINE float score(global const float *row, SharedSource mask, uint i, float scale, float slope) {
    return row[i] * scale + (mask ? slope * load_element(mask + i * type_size(SECOND_TYPE), SECOND_TYPE) : 0);
}

// `rows` is (1, the other three sizes).
KERNEL soft_max(global const float *source, Source mask, Strides mask_strides, Extent mask_extent,
                global const float *restrict sinks, global float *target, Extent rows, uint length, float scale,
                float2 alibi) {
    local float peak_slots[REDUCTION_SLOTS], sum_slots[REDUCTION_SLOTS];

    const uint4 at = unravel(get_group_id(0), rows);
    source += get_group_id(0) * length;
    target += get_group_id(0) * length;
    const SharedSource mask_row = mask ? mask + row_offset(wrap(at, mask_extent), mask_strides) : mask;
    const float slope = alibi_slope(alibi, at.z), sink = sinks ? sinks[at.z] : -INFINITY;

    float peak = sink;
    for (uint i = ITEM; i < length; i += GROUP_SIZE) peak = fmax(peak, score(source, mask_row, i, scale, slope));
    peak = group_max(peak, peak_slots);

    float sum = 0;
    for (uint i = ITEM; i < length; i += GROUP_SIZE) {
        const float weight = exp(score(source, mask_row, i, scale, slope) - peak);
        target[i] = weight;
        sum += weight;
    }
    const float inverse = 1 / (group_sum(sum, sum_slots) + exp(sink - peak));
    for (uint i = ITEM; i < length; i += GROUP_SIZE) target[i] *= inverse;
}
