// Flash attention. A group takes COLUMNS queries that share a KV head, and walks its share of the keys in tiles.
// First one or two items share a key, for the scores. Then an item has eight values of V for ROWS queries, at most four,
// over a slice of the tile. MODE says that the mask may hide different keys from those queries.
#include "constants.h"
#include "quant/q8_1.h"
#include "attention/alibi.h"
#include "attention/flash_attn.h"
#include "quant/kv_cache.h"

#define TILE 128
#define MAX_QUERIES 16
#define MAX_QUERY_VALUES 2304
#define KEY_ITEMS (GROUP_SIZE / TILE)
#define ITEM_QUERIES ROWS

// The phases depend on each other, so without this each would wait for memory in turn.
INLINE void fetch_row_early(ConstBytes row, uint bytes) {
    FOR_EACH(turn, (bytes + 64 * KEY_ITEMS - 1) / (64 * KEY_ITEMS))
    prefetch_line(row + min((turn * KEY_ITEMS + LOCAL_ID % KEY_ITEMS) * 64, bytes - 1));
}

// `quantized` is null, or gets the result as activations.
KERNEL attention(ATTENTION_PARAMETERS, global BlockQ8_1 *quantized) {
    local float4 queries[MAX_QUERY_VALUES / 4], tile[MAX_QUERIES * TILE / 4];
    local float peaks[MAX_QUERIES], totals[MAX_QUERIES], decays[MAX_QUERIES], slopes[MAX_QUERIES];
    local ulong mask_rows[MAX_QUERIES];
    local uint last_visible_tile;
    local float *scores = (local float *)tile;

    const uint split = get_group_id(1), matrix = origin.y + (uint)get_group_id(2);
    const uint sequence = matrix / heads.x, kv_head = matrix - sequence * heads.x;
    const uint first_query = (origin.x + (uint)get_group_id(0)) * COLUMNS, last_query = size.x * size.w - 1;
    const Cache k_cache = CACHE_OF(k, kv_head, sequence), v_cache = CACHE_OF(v, kv_head, sequence);
    const uint end = min((split + 1) * size.z, size.y), k_bytes = cache_bytes(KEY_SIZE, SOURCE_TYPE);
    fetch_row_early(cache_row(k_cache, min(split * size.z + LOCAL_ID / KEY_ITEMS, end - 1)), k_bytes);

    for (uint i = LOCAL_ID; i < COLUMNS * KEY_SIZE; i += GROUP_SIZE) {
        const uint query = min(first_query + i / KEY_SIZE, last_query);
        const uint4 at = (uint4)(i % KEY_SIZE, query / size.w, kv_head * size.w + query % size.w, sequence);
        ((local float *)queries)[i] = *(global const float *)(q + element_offset(at, q_strides)) * scoring.x;
    }
    if (LOCAL_ID < COLUMNS) {
        const uint query = min(first_query + LOCAL_ID, last_query), head = kv_head * size.w + query % size.w;
        const bool has_sink = sinks && split == 0;
        // The peak stays finite, so that it can be subtracted from itself.
        peaks[LOCAL_ID] = has_sink ? clamp(sinks[head], -FLT_MAX, FLT_MAX) : -FLT_MAX;
        totals[LOCAL_ID] = has_sink;
        slopes[LOCAL_ID] = alibi_slope(alibi.x, alibi.y, head);
        mask_rows[LOCAL_ID] = row_offset((uint4)(0, query / size.w, head % heads.z, sequence % heads.w), mask_strides);
    }
    if (LOCAL_ID == 0) last_visible_tile = UINT_MAX;
    barrier(CLK_LOCAL_MEM_FENCE);

    const uint eights = VALUE_SIZE / 8, slice_items = eights * (COLUMNS / ITEM_QUERIES);
    const uint slices = CONST_MIN(GROUP_SIZE / slice_items, TILE), slice = LOCAL_ID / slice_items;
    const uint own_value = LOCAL_ID % eights * 8, own_query = LOCAL_ID % slice_items / eights * ITEM_QUERIES;
    float8 sums[4] = {(float8)0, (float8)0, (float8)0, (float8)0};

    for (uint start = split * size.z; start < end; start += TILE) {
        const uint key = start + LOCAL_ID / KEY_ITEMS;
        float biases[MAX_QUERIES], products[MAX_QUERIES];
        bool visible = false;
        FOR_EACH(query, COLUMNS) {
            biases[query] = key < end ? 0 : -INFINITY;
            if (mask && key < end)
                biases[query] = slopes[query] * load_element(mask + mask_rows[query] + 2 * key, TYPE_F16);
            visible |= biases[query] != -INFINITY;
            products[query] = 0;
        }
        if (visible) {
            last_visible_tile = start;
            fetch_row_early(cache_row(v_cache, key), cache_bytes(VALUE_SIZE, SECOND_TYPE));
            if (key + TILE < end) fetch_row_early(cache_row(k_cache, key + TILE), k_bytes);
            const ConstBytes row = cache_row(k_cache, key);
            NO_UNROLL for (uint batch = LOCAL_ID % KEY_ITEMS * 8; batch < KEY_SIZE; batch += DEPTH * KEY_ITEMS * 8) {
                FOR_EACH(step, DEPTH) {
                    const uint first = batch + step * KEY_ITEMS * 8;
                    const float8 values = cache_values(row, first, KEY_SIZE, SOURCE_TYPE, SOURCE_WIDE);
                    FOR_EACH(query, COLUMNS) {
                        local const float4 *own = queries + (query * KEY_SIZE + first) / 4;
                        products[query] = add_dot4(values.hi, own[1], add_dot4(values.lo, own[0], products[query]));
                    }
                }
            }
        }
        FOR_EACH(query, COLUMNS) {
            float product = products[query];
            if (KEY_ITEMS == 2) product += shuffle_xor(product, 1);
            if (scoring.y != 0) product = scoring.y * tanh(product);
            if (LOCAL_ID % KEY_ITEMS == 0)
                scores[query * TILE + LOCAL_ID / KEY_ITEMS] = biases[query] == -INFINITY ? -INFINITY : product + biases[query];
        }
        barrier(CLK_LOCAL_MEM_FENCE);

        const bool is_visible = last_visible_tile == start;
        for (uint query = LOCAL_ID / SUB_GROUP; is_visible && query < COLUMNS; query += GROUP_SIZE / SUB_GROUP) {
            local float *own = scores + query * TILE + LANE;
            const float old_peak = peaks[query];
            float peak = old_peak, total = 0;
            UNROLL for (uint i = 0; i < TILE; i += SUB_GROUP) peak = fmax(peak, own[i]);
            peak = sub_group_max(peak);
            UNROLL for (uint i = 0; i < TILE; i += SUB_GROUP) total += own[i] = exp(own[i] - peak);
            total = sub_group_sum(total);
            if (LANE == 0) {
                decays[query] = exp(old_peak - peak);
                totals[query] = totals[query] * decays[query] + total;
                peaks[query] = peak;
            }
        }
        barrier(CLK_LOCAL_MEM_FENCE);

        if (is_visible && slice < slices) {
            FOR_EACH(i, ITEM_QUERIES) sums[i] *= decays[own_query + i];
            NO_UNROLL for (uint batch = slice; batch < TILE; batch += DEPTH * slices) {
                FOR_EACH(step, DEPTH) {
                    const uint index = batch + step * slices;
                    const ConstBytes row = cache_row(v_cache, min(start + index, end - 1));
                    const float8 values = cache_values(row, own_value, VALUE_SIZE, SECOND_TYPE, SECOND_WIDE);
                    float weights[4], any = 0;
                    FOR_EACH(i, ITEM_QUERIES) any += weights[i] = index < TILE ? scores[(own_query + i) * TILE + index] : 0;
                    // A hidden row may hold anything, and zero times infinity is NaN. A branch would delay the load.
                    FOR_EACH(i, ITEM_QUERIES) {
                        const uint kept = (MODE ? weights[i] : any) != 0 ? ~0u : 0;
                        sums[i] += weights[i] * as_float8(as_uint8(values) & kept);
                    }
                }
            }
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }

    // The slices meet in `tile`, for one of each item's queries at a time. An item finishes four values.
    const uint splits = get_num_groups(1), fours = VALUE_SIZE / 4, slice_fours = 2 * slice_items;
    FOR_EACH(i, ITEM_QUERIES) {
        tile[2 * LOCAL_ID] = sums[i].lo;
        tile[2 * LOCAL_ID + 1] = sums[i].hi;
        barrier(CLK_LOCAL_MEM_FENCE);
        for (uint first = LOCAL_ID - LANE; first < slice_fours; first += GROUP_SIZE) {
            const uint place = min(first + LANE, slice_fours - 1), own = place / fours * ITEM_QUERIES + i;
            const uint query = first_query + own;
            const bool wanted = first + LANE < slice_fours && query <= last_query;
            float4 sum = 0;
#pragma unroll 8
            for (uint part = 0; part < slices; part++) sum += tile[part * slice_fours + place];
            const ulong token = (ulong)sequence * size.x + query / size.w;
            const ulong row = ((token * heads.x + kv_head) * size.w + query % size.w) * splits + split;
            store4_and_quantize(result, quantized, row * fours + place % fours, totals[own] == 0 ? 0 : sum / totals[own], wanted);
            if (split_weights && wanted && place % fours == 0) split_weights[row] = peaks[own] + log(totals[own]);
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
}
