// MoE routing: from the router's logits to each token's best experts and their weights. A group takes one token, and
// an item up to MAX_ITEM_EXPERTS experts. All tensors are contiguous.
#include "common/reduce.h"
#include "elementwise/chain.h"
#include "sort/rank.h"

// Whether the first two chains get the SOFT_MAX of `logits` for their input. Otherwise they load all that they need.
CONSTANT(Bool, SOFT_MAX_FIRST);
// Whether only the experts of the best groups may be chosen. A group is as good as its two best scores together.
CONSTANT(Bool, HAS_GROUPS);
// Whether the chosen experts' weights go through a SOFT_MAX.
CONSTANT(Bool, SOFT_MAX_LAST);
// Whether they are then divided by this function of their sum, which keeps that from being zero.
CONSTANT(Bool, NORMALIZES);
CONSTANT(Function, SUM_FUNCTION);
CONSTANT(uint, ITEM_EXPERTS);

EXPORT(MAX_ITEM_EXPERTS, 4);
#define MAX_EXPERTS (MAX_ITEM_EXPERTS * MAX_GROUP_SIZE)
// The neighbouring items whose best key is shared.
#define BUCKET_ITEMS 8

enum {
    CHAIN_OF_WEIGHTS, // what an expert's weight starts as, at (expert, token)
    CHAIN_OF_SCORES,  // what the experts are ranked by, at (expert, token)
    CHAIN_OF_RESULT,  // the epilogue of the weights, at (slot, token)
};

INLINE uint own_expert(uint index) { return index * GROUP_SIZE + LOCAL_ID; }

// Sets the scores outside the best groups to -Inf.
INLINE void mask_groups(float *scores, uint n_experts, uint n_groups, uint n_groups_used, local float *shared_scores,
                        local int *group_keys) {
    const uint group_experts = n_experts / n_groups;
    FOR_EACH(i, ITEM_EXPERTS) shared_scores[own_expert(i)] = scores[i];
    barrier(CLK_LOCAL_MEM_FENCE);
    if (LOCAL_ID < n_groups) {
        float best = -INFINITY, second = -INFINITY;
        for (uint expert = LOCAL_ID * group_experts; expert < (LOCAL_ID + 1) * group_experts; expert++) {
            second = fmax(second, fmin(best, shared_scores[expert]));
            best = fmax(best, shared_scores[expert]);
        }
        group_keys[LOCAL_ID] = sort_key(best + second, true);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    FOR_EACH(i, ITEM_EXPERTS) {
        const uint group = min(own_expert(i), n_experts - 1) / group_experts;
        if (rank_of(group_keys, n_groups, group) >= n_groups_used) scores[i] = -INFINITY;
    }
}

KERNEL topk_moe(NULLABLE global const float *logits,
                global int *ids,       // a row has room for all the experts
                global float *weights, // of the used experts
                uint n_experts, uint n_experts_used,
                uint n_ranked, // the ids to write, the best first
                GROUP(ExpertGroups, groups, uint groups_count, uint groups_used), float4 sum_parameters, CHAINS) {
    DECLARE_CHAINS;
    local float max_slots[REDUCTION_SLOTS], sum_slots[REDUCTION_SLOTS];
    local float shared_scores[MAX_EXPERTS], used_weights[MAX_GROUP_SIZE];
    local int group_keys[MAX_GROUP_SIZE], bucket_keys[MAX_GROUP_SIZE / BUCKET_ITEMS];
    local int2 candidates[MAX_EXPERTS];
    local uint n_candidates;

    const uint token = get_group_id(0);
    const ulong first_expert = (ulong)token * n_experts;
    if (LOCAL_ID == 0) n_candidates = 0;

    float inputs[MAX_ITEM_EXPERTS] = {0};
    if (SOFT_MAX_FIRST) {
        float largest = -INFINITY, total = 0;
        FOR_EACH(i, ITEM_EXPERTS) {
            inputs[i] = own_expert(i) < n_experts ? logits[first_expert + own_expert(i)] : -INFINITY;
            largest = fmax(largest, inputs[i]);
        }
        largest = group_max(largest, max_slots);
        FOR_EACH(i, ITEM_EXPERTS) total += inputs[i] = exp(inputs[i] - largest);
        total = group_sum(total, sum_slots);
        FOR_EACH(i, ITEM_EXPERTS) inputs[i] /= total;
    }

    float own_weights[MAX_ITEM_EXPERTS], scores[MAX_ITEM_EXPERTS];
    FOR_EACH(i, ITEM_EXPERTS) {
        const uint4 at = (uint4)(min(own_expert(i), n_experts - 1), token, 0, 0);
        own_weights[i] = chain_at(chains, CHAIN_OF_WEIGHTS, at, inputs[i]);
        scores[i] = chain_at(chains, CHAIN_OF_SCORES, at, inputs[i]);
    }
    if (HAS_GROUPS) mask_groups(scores, n_experts, groups_count, groups_used, shared_scores, group_keys);

    // Ranking every expert against every other is slow. But one that loses to the best of `n_ranked` buckets is out,
    // and that leaves few more than `n_ranked` candidates.
    int keys[MAX_ITEM_EXPERTS], best_key = INT_MAX;
    FOR_EACH(i, ITEM_EXPERTS) {
        keys[i] = own_expert(i) < n_experts ? sort_key(scores[i], true) : INT_MAX;
        best_key = min(best_key, keys[i]);
    }
    UNROLL for (uint mask = 1; mask < BUCKET_ITEMS; mask *= 2) {
        best_key = min(best_key, as_int(shuffle_xor_bits(as_uint(best_key), mask)));
    }
    if (LOCAL_ID % BUCKET_ITEMS == 0) bucket_keys[LOCAL_ID / BUCKET_ITEMS] = best_key;
    barrier(CLK_LOCAL_MEM_FENCE);

    bool is_candidate[MAX_ITEM_EXPERTS];
    FOR_EACH(i, ITEM_EXPERTS) {
        uint losses = 0;
        FOR_EACH(bucket, GROUP_SIZE / BUCKET_ITEMS) losses += bucket_keys[bucket] < keys[i];
        is_candidate[i] = own_expert(i) < n_experts && losses < n_ranked;
        if (is_candidate[i]) candidates[atomic_inc(&n_candidates)] = (int2)(keys[i], own_expert(i));
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    FOR_EACH(i, ITEM_EXPERTS) {
        if (!is_candidate[i]) continue;
        uint rank = 0;
#pragma unroll 4
        for (uint other = 0; other < n_candidates; other++) {
            const int2 rival = candidates[other];
            rank += rival.y < (int)own_expert(i) ? rival.x <= keys[i] : rival.x < keys[i];
        }
        if (rank < n_ranked) ids[first_expert + rank] = own_expert(i);
        if (rank < n_experts_used) used_weights[rank] = own_weights[i];
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    if (LOCAL_ID >= n_experts_used) return;
    float weight = used_weights[LOCAL_ID], largest = -INFINITY, total = 0;
    for (uint slot = 0; SOFT_MAX_LAST && slot < n_experts_used; slot++) largest = fmax(largest, used_weights[slot]);
    for (uint slot = 0; slot < n_experts_used; slot++)
        total += SOFT_MAX_LAST ? exp(used_weights[slot] - largest) : used_weights[slot];
    if (SOFT_MAX_LAST) {
        weight = exp(weight - largest) / total;
        total = 1;
    }
    if (NORMALIZES) weight /= apply(SUM_FUNCTION, total, 0, sum_parameters);
    weights[(ulong)token * n_experts_used + LOCAL_ID] =
        chain_at(chains, CHAIN_OF_RESULT, (uint4)(LOCAL_ID, token, 0, 0), weight);
}
