// MoE routing, as the fusion of SOFT_MAX, ARGSORT and GET_ROWS: sorts a token's experts by their probabilities, and
// gives the best of those as weights. A group takes one token, and an item one expert. All tensors are contiguous.
#include "common/reduce.h"
#include "sort/rank.h"

// Whether SUM_ROWS, CLAMP and DIV are fused in too: the weights are divided by their sum, after that is clamped.
CONSTANT(Bool, NORMALIZES);

KERNEL topk_moe(global const float *logits,
                global int *ids,       // of all the experts, the best first
                global float *weights, // of the used experts
                uint n_experts, uint n_experts_used,
                GROUP(ClampLimits, limits, float limits_min, float limits_max) // of the weights' sum
) {
    local int keys[MAX_SLM_KEYS];
    local float max_slots[REDUCTION_SLOTS], sum_slots[REDUCTION_SLOTS], used_slots[REDUCTION_SLOTS];

    const size_t token = get_group_id(0);
    const uint expert = LOCAL_ID;
    const bool is_expert = expert < n_experts;
    const float logit = is_expert ? logits[token * n_experts + expert] : -INFINITY;
    const float exponential = exp(logit - group_max(logit, max_slots));
    // The barrier in the sum that follows also makes the keys visible.
    keys[expert] = sort_key(exponential, true);
    const float probability = exponential / group_sum(exponential, sum_slots);

    const uint rank = is_expert ? rank_of(keys, n_experts, expert) : n_experts;
    const bool is_used = rank < n_experts_used;
    const float used_sum = group_sum(is_used ? probability : 0, used_slots);
    if (is_expert) ids[token * n_experts + rank] = expert;
    if (is_used) {
        const float weight = NORMALIZES ? probability / clamp(used_sum, limits_min, limits_max) : probability;
        weights[token * n_experts_used + rank] = weight;
    }
}
