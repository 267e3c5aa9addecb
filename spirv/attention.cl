// Flash attention. A group takes COLUMNS queries that share a KV head, and walks its share of the keys in tiles:
// first an item has one key, for the scores; then it has eight values of V for four queries, over a slice of the tile.
// The grid is (query tiles, key splits, KV heads x sequences).
// Formats: float, packable
#include "alibi.h"
#include "product.h"
#include "rows.h"

#define TILE 128
#define MAX_QUERIES 16
#define MAX_QUERY_VALUES 2304
#define ITEM_QUERIES 4

// size:    tokens, keys, keys in a split, and query heads for each KV head
// heads:   KV heads, sequences for each KV sequence, and the mask's sizes in dimensions 2 and 3
// scoring: the scale, and the soft cap or 0
// With `split_weights`, each split writes its weighted mean of V to `result`, and the logarithm of its weight there.
// The mask and the sinks may be null.
KERNEL attention(Source q, Strides q_strides, Source k, Strides k_strides, Source v, Strides v_strides, Source mask,
                 Strides mask_strides, global const float *restrict sinks, global float *result,
                 global float *split_weights, uint4 size, uint4 heads, float2 scoring, float2 alibi) {
    local float4 queries[MAX_QUERY_VALUES / 4];
    local float scores[MAX_QUERIES * TILE];
    local float peaks[MAX_QUERIES], totals[MAX_QUERIES], decays[MAX_QUERIES], slopes[MAX_QUERIES];
    local ulong mask_rows[MAX_QUERIES];

    const uint split = get_group_id(1), sequence = (uint)get_group_id(2) / heads.x;
    const uint kv_head = (uint)get_group_id(2) - sequence * heads.x;
    const uint first_query = (uint)get_group_id(0) * COLUMNS, last_query = size.x * size.w - 1;
    k += kv_head * k_strides.z + sequence / heads.y * k_strides.w;
    v += kv_head * v_strides.z + sequence / heads.y * v_strides.w;

    for (uint i = ITEM; i < COLUMNS * KEY_SIZE; i += TILE) {
        const uint query = min(first_query + i / KEY_SIZE, last_query);
        const uint4 at = (uint4)(i % KEY_SIZE, query / size.w, kv_head * size.w + query % size.w, sequence);
        ((local float *)queries)[i] = *(global const float *)(q + element_offset(at, q_strides)) * scoring.x;
    }
    if (ITEM < COLUMNS) {
        const uint query = min(first_query + ITEM, last_query), head = kv_head * size.w + query % size.w;
        const bool has_sink = sinks && split == 0;
        peaks[ITEM] = has_sink ? sinks[head] : -FLT_MAX;
        totals[ITEM] = has_sink;
        slopes[ITEM] = alibi_slope(alibi, head);
        mask_rows[ITEM] = row_offset((uint4)(0, query / size.w, head % heads.z, sequence % heads.w), mask_strides);
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    const uint eights = VALUE_SIZE / 8, slice_items = eights * (COLUMNS / ITEM_QUERIES), slices = TILE / slice_items;
    const uint slice = ITEM / slice_items, own_value = ITEM % eights * 8;
    const uint own_query = ITEM % slice_items / eights * ITEM_QUERIES;
    float8 sums[ITEM_QUERIES] = {(float8)0, (float8)0, (float8)0, (float8)0};

    const uint end = min((split + 1) * size.z, size.y);
    for (uint start = split * size.z; start < end; start += TILE) {
        const uint key = start + ITEM;
        float biases[MAX_QUERIES], products[MAX_QUERIES];
        bool visible = false;
        FOR_EACH(query, COLUMNS, MAX_QUERIES) {
            biases[query] = key < end ? 0 : -INFINITY;
            if (mask && key < end)
                biases[query] = slopes[query] * load_element(mask + mask_rows[query] + 2 * key, TYPE_F16);
            visible |= biases[query] != -INFINITY;
            products[query] = 0;
        }
        if (visible) {
            const Row row = matrix_row(k, k_strides, key, false);
#pragma unroll 4
            for (uint first = 0; first < KEY_SIZE; first += 8) {
                const float8 values = row_values(row, first, KEY_SIZE, SOURCE_TYPE, SOURCE_WIDE);
                FOR_EACH(query, COLUMNS, MAX_QUERIES) {
                    local const float4 *own = queries + (query * KEY_SIZE + first) / 4;
                    products[query] = add_dot4(values.hi, own[1], add_dot4(values.lo, own[0], products[query]));
                }
            }
        }
        FOR_EACH(query, COLUMNS, MAX_QUERIES) {
            const float capped = scoring.y != 0 ? scoring.y * tanh(products[query]) : products[query];
            scores[query * TILE + ITEM] = biases[query] == -INFINITY ? -INFINITY : capped + biases[query];
        }
        barrier(CLK_LOCAL_MEM_FENCE);

        for (uint query = ITEM / SUB_GROUP; query < COLUMNS; query += TILE / SUB_GROUP) {
            local float *own = scores + query * TILE + LANE;
            const float old_peak = peaks[query];
            float peak = old_peak, total = 0;
            UNROLL for (uint i = 0; i < TILE; i += SUB_GROUP) peak = fmax(peak, own[i]);
            peak = lane_max(peak);
            UNROLL for (uint i = 0; i < TILE; i += SUB_GROUP) total += own[i] = exp(own[i] - peak);
            total = lane_sum(total);
            if (LANE == 0) {
                decays[query] = exp(old_peak - peak);
                totals[query] = totals[query] * decays[query] + total;
                peaks[query] = peak;
            }
        }
        barrier(CLK_LOCAL_MEM_FENCE);

        if (slice < slices) {
            UNROLL for (uint i = 0; i < ITEM_QUERIES; i++) sums[i] *= decays[own_query + i];
#pragma unroll 4
            for (uint index = slice; index < TILE; index += slices) {
                local const float *own = scores + own_query * TILE + index;
                const float weights[ITEM_QUERIES] = {own[0], own[TILE], own[2 * TILE], own[3 * TILE]};
                // Masked rows of a cache may hold anything, and those past the end do not exist.
                float8 values = 0;
                if (weights[0] + weights[1] + weights[2] + weights[3] > 0)
                    values = row_values(matrix_row(v, v_strides, start + index, false), own_value, VALUE_SIZE,
                                        SECOND_TYPE, SECOND_WIDE);
                UNROLL for (uint i = 0; i < ITEM_QUERIES; i++) sums[i] += weights[i] * values;
            }
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }

    // The slices meet in `scores`, one query of each four at a time.
    const uint splits = get_num_groups(1), slice_values = slice_items * 8;
    UNROLL for (uint i = 0; i < ITEM_QUERIES; i++) {
        vstore8(sums[i], ITEM, scores);
        barrier(CLK_LOCAL_MEM_FENCE);
        for (uint place = ITEM; place < slice_values; place += TILE) {
            const uint own = place / VALUE_SIZE * ITEM_QUERIES + i, query = first_query + own;
            if (query > last_query) break;
            float sum = 0;
            for (uint part = 0; part < slices; part++) sum += scores[part * slice_values + place];
            const ulong token = (ulong)sequence * size.x + query / size.w;
            const ulong row = ((token * heads.x + kv_head) * size.w + query % size.w) * splits + split;
            result[row * VALUE_SIZE + place % VALUE_SIZE] = totals[own] == 0 ? 0 : sum / totals[own];
            if (split_weights && place % VALUE_SIZE == 0) split_weights[row] = peaks[own] + log(totals[own]);
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
}
