// FLASH_ATTN_EXT in floats: for decode with few keys, and for whatever the tiled kernels do not take.
//
// A group takes GROUP_QUERIES queries, and walks its split of the keys in tiles, at which the splits take turns. Each
// tile has three phases:
// 1. The scores. KEY_ITEMS items share a key.
// 2. The soft-max. A sub-group takes a query.
// 3. The weighted sums of V. An item has eight values for ITEM_QUERIES queries, and a slice of the tile's keys.
#include "attention/alibi.h"
#include "attention/flash_attn.h"
#include "elementwise/chain.h"
#include "quant/kv_cache.h"
#include "quant/q8_1.h"

CONSTANT(uint, GROUP_QUERIES);
CONSTANT(uint, ITEM_QUERIES);
CONSTANT(uint, LOADS_IN_FLIGHT); // each of eight values of K or V
CONSTANT(Bool, K_VECTORIZED);
CONSTANT(Bool, V_VECTORIZED);
// Whether the mask may hide a key from only some of an item's queries.
CONSTANT(Bool, MASK_ROWS_DIFFER);

EXPORT(TILE_KEYS, 128);
EXPORT(MAX_GROUP_QUERIES, 16);
EXPORT(MAX_ITEM_QUERIES, 4);
// The values of Q that SLM holds, for all of the group's queries together.
EXPORT(MAX_Q_VALUES, 2304);

#define KEY_ITEMS (GROUP_SIZE / TILE_KEYS) // one, two or four
#define MAX_KEY_ITEMS 4
#define V_ROW_ITEMS (V_HEAD_SIZE / 8)
#define SLICE_ITEMS (V_ROW_ITEMS * (GROUP_QUERIES / ITEM_QUERIES))
#define SLICES CONST_MIN(GROUP_SIZE / SLICE_ITEMS, TILE_KEYS)
// The start of the first query's mask is prefetched: the two tiles that decode with few keys has.
#define MASK_LINES_AHEAD (2 * TILE_KEYS / 32)

// The phases depend on each other, so without this each would wait for memory in turn.
INLINE void prefetch_row(ConstBytes row, uint bytes) {
    FOR_EACH(i, (bytes + 64 * KEY_ITEMS - 1) / (64 * KEY_ITEMS))
        prefetch_line(row + min((i * KEY_ITEMS + LOCAL_ID % KEY_ITEMS) * 64, bytes - 1));
}

INLINE void stage_queries(local float *scaled_q, ConstBytes q, Strides q_strides, Batch batch, uint first_query,
                          float scale) {
    for (uint i = LOCAL_ID; i < GROUP_QUERIES * K_HEAD_SIZE; i += GROUP_SIZE) {
        const uint query = min(first_query + i / K_HEAD_SIZE, batch.last_query);
        const uint4 at = (uint4)(i % K_HEAD_SIZE, token_of(batch, query), head_of(batch, query), batch.sequence);
        scaled_q[i] = *(global const float *)(q + element_offset(at, q_strides)) * scale;
    }
}

// Adds this item's share of a key's dot product with each query.
INLINE void add_key_dots(private float *dots, local const float4 *scaled_q, ConstBytes k_row) {
    const uint step = KEY_ITEMS * 8;
    NO_UNROLL for (uint start = 0; start < K_HEAD_SIZE; start += LOADS_IN_FLIGHT * step) {
        FOR_EACH(load, LOADS_IN_FLIGHT) {
            const uint first = start + load * step + LOCAL_ID % KEY_ITEMS * 8;
            const float8 values = cache_values(k_row, first, K_HEAD_SIZE, K_TYPE, K_VECTORIZED);
            FOR_EACH(query, GROUP_QUERIES) {
                local const float4 *own = scaled_q + (query * K_HEAD_SIZE + first) / 4;
                dots[query] = add_dot4(values.hi, own[1], add_dot4(values.lo, own[0], dots[query]));
            }
        }
    }
}

INLINE void store_scores(local float *scores, private const float *dots, private const float *biases, float softcap) {
    FOR_EACH(query, GROUP_QUERIES) {
        float score = dots[query];
        UNROLL for (uint mask = 1; mask < KEY_ITEMS; mask *= 2) score += shuffle_xor(score, mask);
        if (softcap != 0) score = softcap * tanh(score);
        if (LOCAL_ID % KEY_ITEMS == 0)
            scores[query * TILE_KEYS + LOCAL_ID / KEY_ITEMS] =
                biases[query] == -INFINITY ? -INFINITY : score + biases[query];
    }
}

// A step of the online soft-max, which a sub-group takes for one query. The tile's scores become weights relative to
// the new maximum. `decay` gets the factor by which the earlier weights shrink.
INLINE void update_soft_max(local float *scores, local float *maximum, local float *total, local float *decay) {
    local float *own = scores + LANE;
    const float old_max = *maximum;
    float new_max = old_max, tile_total = 0;
    UNROLL for (uint i = 0; i < TILE_KEYS; i += SUB_GROUP) new_max = fmax(new_max, own[i]);
    new_max = sub_group_max(new_max);
    UNROLL for (uint i = 0; i < TILE_KEYS; i += SUB_GROUP) {
        const float weight = exp(own[i] - new_max);
        own[i] = weight;
        tile_total += weight;
    }
    tile_total = sub_group_sum(tile_total);
    if (LANE == 0) {
        *decay = exp(old_max - new_max);
        *total = *total * *decay + tile_total;
        *maximum = new_max;
    }
}

// Adds the rows of V in a slice of the tile that starts at key `start`, from `first_value` on.
INLINE void add_weighted_values(private float8 *sums, local const float *weights, Cache v, uint start, uint end,
                                uint slice, uint first_value, uint own_query) {
    NO_UNROLL for (uint first = slice; first < TILE_KEYS; first += LOADS_IN_FLIGHT * SLICES) {
        // One address and constant offsets. An address for each weight would spill on Xe2.
        local const float *own = weights + (own_query * TILE_KEYS + first);
        FOR_EACH(load, LOADS_IN_FLIGHT) {
            const uint key = first + load * SLICES;
            const ConstBytes row = cache_row(v, min(start + key, end - 1));
            const float8 values = cache_values(row, first_value, V_HEAD_SIZE, V_TYPE, V_VECTORIZED);
            float own_weights[MAX_ITEM_QUERIES], any_weight = 0;
            FOR_EACH(i, ITEM_QUERIES) {
                own_weights[i] = key < TILE_KEYS ? own[i * TILE_KEYS + load * SLICES] : 0;
                any_weight += own_weights[i];
            }
            // A hidden row may hold anything, and zero times infinity is NaN. A branch would delay the load.
            FOR_EACH(i, ITEM_QUERIES) {
                const uint kept_bits = (MASK_ROWS_DIFFER ? own_weights[i] : any_weight) != 0 ? ~0u : 0;
                sums[i] += own_weights[i] * as_float8(as_uint8(values) & kept_bits);
            }
        }
    }
}

KERNEL flash_attn_vec(FLASH_ATTN_PARAMETERS, ALIBI, Q8_1_OUTPUT,
                      CHAINS // the epilogue, unless the keys are split
) {
    DECLARE_CHAINS;
    local float4 scaled_q[MAX_Q_VALUES / 4];
    // The scores of a tile, then their weights. At the end, the slices' sums meet here.
    local float4 tile[2 * MAX_KEY_ITEMS * TILE_KEYS];
    _Static_assert(sizeof tile >= MAX_GROUP_QUERIES * TILE_KEYS * sizeof(float), "");
    local float maxima[MAX_GROUP_QUERIES], totals[MAX_GROUP_QUERIES], decays[MAX_GROUP_QUERIES];
    local float slopes[MAX_GROUP_QUERIES];
    local ulong mask_offsets[MAX_GROUP_QUERIES];
    local uint last_visible_tile;
    local float *scores = (local float *)tile;

    const Batch batch = batch_of_group(first_batch, n_tokens, n_kv_heads, gqa_ratio);
    const uint first_query = (first_tile + (uint)get_group_id(0)) * GROUP_QUERIES;
    const Cache k_cache = CACHE_OF(k, batch), v_cache = CACHE_OF(v, batch);
    const uint split = get_group_id(1), tile_step = (uint)get_num_groups(1) * TILE_KEYS;
    const uint k_row_bytes = cache_bytes(K_HEAD_SIZE, K_TYPE), v_row_bytes = cache_bytes(V_HEAD_SIZE, V_TYPE);
    prefetch_row(cache_row(k_cache, min(split * TILE_KEYS + LOCAL_ID / KEY_ITEMS, n_keys - 1)), k_row_bytes);
    if (mask && LOCAL_ID >= GROUP_SIZE - MASK_LINES_AHEAD) {
        const uint key = min(split * TILE_KEYS + LOCAL_ID % MASK_LINES_AHEAD * 32, n_keys - 1);
        prefetch_line(mask + token_of(batch, first_query) * mask_strides.y + 2 * key);
    }

    stage_queries((local float *)scaled_q, q, q_strides, batch, first_query, scale);
    if (LOCAL_ID < GROUP_QUERIES) {
        const uint query = min(first_query + LOCAL_ID, batch.last_query), head = head_of(batch, query);
        const bool has_sink = sinks && split == 0;
        // The maximum stays finite, so that it can be subtracted from itself.
        maxima[LOCAL_ID] = has_sink ? clamp(sinks[head], -FLT_MAX, FLT_MAX) : -FLT_MAX;
        totals[LOCAL_ID] = has_sink;
        slopes[LOCAL_ID] = alibi_slope(alibi_heads, alibi_step, head);
        const uint4 in_mask =
            (uint4)(0, token_of(batch, query), head % n_mask_heads, batch.sequence % n_mask_sequences);
        mask_offsets[LOCAL_ID] = row_offset(in_mask, mask_strides);
    }
    if (LOCAL_ID == 0) last_visible_tile = UINT_MAX;
    barrier(CLK_LOCAL_MEM_FENCE);

    const uint slice = LOCAL_ID / SLICE_ITEMS, own_value = LOCAL_ID % V_ROW_ITEMS * 8;
    const uint own_query = LOCAL_ID % SLICE_ITEMS / V_ROW_ITEMS * ITEM_QUERIES;
    float8 sums[MAX_ITEM_QUERIES] = {(float8)0, (float8)0, (float8)0, (float8)0};

    for (uint start = split * TILE_KEYS; start < n_keys; start += tile_step) {
        const uint key = start + LOCAL_ID / KEY_ITEMS;
        float biases[MAX_GROUP_QUERIES], dots[MAX_GROUP_QUERIES];
        bool is_key_visible = false;
        FOR_EACH(query, GROUP_QUERIES) {
            biases[query] = key < n_keys ? 0 : -INFINITY;
            if (mask && key < n_keys)
                biases[query] = slopes[query] * load_element(mask + mask_offsets[query] + 2 * key, TYPE_F16);
            is_key_visible |= biases[query] != -INFINITY;
            dots[query] = 0;
        }
        if (is_key_visible) {
            last_visible_tile = start;
            prefetch_row(cache_row(v_cache, key), v_row_bytes);
            if (key + tile_step < n_keys) prefetch_row(cache_row(k_cache, key + tile_step), k_row_bytes);
            add_key_dots(dots, scaled_q, cache_row(k_cache, key));
        }
        store_scores(scores, dots, biases, softcap);
        barrier(CLK_LOCAL_MEM_FENCE);

        const bool is_visible = last_visible_tile == start;
        for (uint query = LOCAL_ID / SUB_GROUP; is_visible && query < GROUP_QUERIES; query += GROUP_SIZE / SUB_GROUP)
            update_soft_max(scores + query * TILE_KEYS, maxima + query, totals + query, decays + query);
        barrier(CLK_LOCAL_MEM_FENCE);

        if (is_visible && slice < SLICES) {
            FOR_EACH(i, ITEM_QUERIES) sums[i] *= decays[own_query + i];
            add_weighted_values(sums, scores, v_cache, start, n_keys, slice, own_value, own_query);
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }

    // The slices are added up for one of each item's queries at a time. An item finishes one `float4`.
    const uint row_vectors = V_HEAD_SIZE / 4, slice_vectors = 2 * SLICE_ITEMS;
    FOR_EACH(i, ITEM_QUERIES) {
        tile[2 * LOCAL_ID] = sums[i].lo;
        tile[2 * LOCAL_ID + 1] = sums[i].hi;
        barrier(CLK_LOCAL_MEM_FENCE);
        for (uint first = LOCAL_ID - LANE; first < slice_vectors; first += GROUP_SIZE) {
            const uint vector = min(first + LANE, slice_vectors - 1), query = vector / row_vectors * ITEM_QUERIES + i;
            const bool is_wanted = first + LANE < slice_vectors && first_query + query <= batch.last_query;
            float4 sum = 0;
#pragma unroll 8
            for (uint other = 0; other < SLICES; other++) sum += tile[other * slice_vectors + vector];
            const ulong row = dst_row_of(batch, first_query + query);
            const float4 mean = totals[query] == 0 ? 0 : sum / totals[query];
            const uint kept_query = min(first_query + query, batch.last_query);
            const uint4 at = (uint4)(vector % row_vectors * 4, head_of(batch, kept_query), token_of(batch, kept_query),
                                     batch.sequence);
            const float4 values = chain4_at(chains, 0, at, mean, true);
            store4_and_quantize(dst, DST_Q8_1, row * row_vectors + vector % row_vectors, values, is_wanted);
            if (split_log_weights && is_wanted && vector % row_vectors == 0)
                split_log_weights[row] = maxima[query] + log(totals[query]);
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
}
