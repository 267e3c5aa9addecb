// Routes a token to its experts: soft-max, sorting, and the weights of the first `size.y` of `size.x` experts.
// With MODE, the weights are divided by their sum, which is first clamped to `limits`. A group takes one token.
#include "constants.h"
#include "sort/rank.h"
#include "common/reduce.h"

KERNEL route(global const float *logits, global int *order, global float *weights, uint2 size, float2 limits) {
    local int keys[MAX_RANKED];
    local float peak_slots[REDUCTION_SLOTS], sum_slots[REDUCTION_SLOTS], chosen_slots[REDUCTION_SLOTS];

    const size_t token = get_group_id(0);
    const bool is_expert = LOCAL_ID < size.x;
    const float logit = is_expert ? logits[token * size.x + LOCAL_ID] : -INFINITY;
    const float power = exp(logit - group_max(logit, peak_slots));
    keys[LOCAL_ID] = sort_key(power, true);
    const float probability = power / group_sum(power, sum_slots);

    const uint rank = is_expert ? rank_of(keys, size.x, LOCAL_ID) : size.x;
    const float chosen = group_sum(rank < size.y ? probability : 0, chosen_slots);
    if (is_expert) order[token * size.x + rank] = LOCAL_ID;
    if (rank < size.y) weights[token * size.y + rank] = MODE ? probability / clamp(chosen, limits.x, limits.y) : probability;
}
