// The cross-entropy of each row's soft-max against its labels, as one value of `target`. If MODE is set, the gradient of
// their mean instead, times `*outer_gradient`, as contiguous rows. A group takes one row.
#include "constants.h"
#include "common/vec4.h"
#include "common/reduce.h"

KERNEL cross_entropy(ConstBytes logits, Strides logit_strides, ConstBytes labels, Strides label_strides,
                     global const float *outer_gradient, global float *target, uint length, Extent rows) {
    local float slots[3][REDUCTION_SLOTS];
    const uint4 at = unravel(get_group_id(0), rows);
    logits += row_offset(at, logit_strides);
    labels += row_offset(at, label_strides);

    // Each item keeps its sum relative to its own peak, so that one pass finds both.
    float own_peak = -FLT_MAX, sum = 0;
    for (uint first = 4 * LOCAL_ID; first < length; first += 4 * GROUP_SIZE) {
        const float4 loaded = load4(logits, logit_strides.x, first, length, TYPE_F32, SOURCE_WIDE);
        const float4 x = select((float4)-INFINITY, loaded, are_before(first, length));
        const float higher = fmax(own_peak, max4(x));
        sum = sum * exp(own_peak - higher) + sum4(exp(x - higher));
        own_peak = higher;
    }
    const float peak = group_max(own_peak, slots[0]);
    sum = group_sum(sum * exp(own_peak - peak), slots[1]);

    const float factor = MODE ? *outer_gradient / get_num_groups(0) : 0;
    float loss = 0;
    for (uint first = 4 * LOCAL_ID; first < length; first += 4 * GROUP_SIZE) {
        const float4 x = load4(logits, logit_strides.x, first, length, TYPE_F32, SOURCE_WIDE) - peak;
        const float4 label = load4(labels, label_strides.x, first, length, TYPE_F32, SOURCE_WIDE);
        const Bytes row = (Bytes)(target + get_group_id(0) * length);
        if (MODE) store4(row, 4, first, length, SOURCE_WIDE, (exp(x) / sum - label) * factor);
        else loss = add_dot4(log(sum) - x, label, loss);
    }
    if (MODE) return;
    loss = group_sum(loss, slots[2]);
    if (LOCAL_ID == 0) target[get_group_id(0)] = loss;
}
