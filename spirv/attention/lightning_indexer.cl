// LIGHTNING_INDEXER: the scores by which sparse attention picks its keys. Each is the weighted sum over heads of
// max(query . key, 0), plus a mask.
//
// A group of MAX_GROUP_SIZE multiplies TILE_KEYS keys with TILE_QUERIES queries, which are all the heads of TILE_TOKENS
// tokens. An item has two keys, and ITEM_QUERIES queries that it shares with its sub-group.
#include "common/vec4.h"
#include "quant/dequantize.h"

FORMATS(float, COMMON_CACHE_FORMATS);
CONSTANT(Type, K_TYPE);
CONSTANT(Type, MASK_TYPE);
CONSTANT(Bool, Q_VECTORIZED);
CONSTANT(Bool, K_VECTORIZED);
CONSTANT(uint, HEAD_SIZE);
CONSTANT(uint, PADDED_HEADS); // the number of heads, rounded up to a multiple of four
CONSTANT(uint, TILE_TOKENS);
CONSTANT(uint, ITEM_QUERIES);

EXPORT(TILE_QUERIES, 64);
EXPORT(ITEM_KEYS, 2);
EXPORT(MAX_ITEM_QUERIES, 16);
#define TILE_KEYS (ITEM_KEYS * MAX_GROUP_SIZE / TILE_QUERIES * ITEM_QUERIES)
#define MAX_TILE_KEYS (ITEM_KEYS * MAX_GROUP_SIZE / TILE_QUERIES * MAX_ITEM_QUERIES)
// The values of each query that SLM holds at once.
#define CHUNK_VALUES 64

KERNEL lightning_indexer(SRC(q),       // (value, head, token, sequence)
                         SRC(k),       // (value, key, 1, sequence)
                         SRC(weights), // (head, token, 1, sequence)
                         SRC(mask),    // as `dst`, but it may repeat over the sequences
                         DST(dst),     // (key, token, 1, sequence)
                         uint n_heads, uint n_keys, uint n_tokens, uint n_mask_sequences,
                         Extent tiles // (those across the keys, those across the tokens, 1, the sequences)
) {
    local float4 q_chunks[TILE_QUERIES][CHUNK_VALUES / 4];
    local float query_weights[TILE_QUERIES];
    local float partial_sums[TILE_QUERIES / 4][MAX_TILE_KEYS]; // each over four heads

    const uint4 tile = unravel(get_group_id(0), tiles);
    const uint first_key = tile.x * TILE_KEYS, first_token = tile.y * TILE_TOKENS, sequence = tile.w;
    const uint own_tokens = min(n_tokens - first_token, TILE_TOKENS);
    // The item's second key is half a tile after its first.
    const uint own_key = LOCAL_ID % (TILE_KEYS / 2), own_query = LOCAL_ID / (TILE_KEYS / 2) * ITEM_QUERIES;
    k += sequence * k_strides.w;
    if (LOCAL_ID < TILE_QUERIES) {
        const uint head = LOCAL_ID % PADDED_HEADS, token = LOCAL_ID / PADDED_HEADS;
        const uint4 at = (uint4)(head, first_token + token, 0, sequence);
        const bool exists = head < n_heads && token < own_tokens;
        query_weights[LOCAL_ID] = exists ? load_element(weights + element_offset(at, weights_strides), TYPE_F32) : 0;
    }

    float2 dots[MAX_ITEM_QUERIES]; // a lane for each key
    FOR_EACH(i, ITEM_QUERIES) dots[i] = 0;
    NO_UNROLL for (uint start = 0; start < HEAD_SIZE; start += CHUNK_VALUES) {
        barrier(CLK_LOCAL_MEM_FENCE);
        FOR_EACH(i, TILE_QUERIES * CHUNK_VALUES / 4 / MAX_GROUP_SIZE) {
            const uint n = i * MAX_GROUP_SIZE + LOCAL_ID, query = n / (CHUNK_VALUES / 4),
                       vector = n % (CHUNK_VALUES / 4);
            const uint head = min(query % PADDED_HEADS, n_heads - 1), token = min(query / PADDED_HEADS, own_tokens - 1);
            const ConstBytes row = q + row_offset((uint4)(0, head, first_token + token, sequence), q_strides);
            q_chunks[query][vector] = load4(row, q_strides.x, start + 4 * vector, HEAD_SIZE, TYPE_F32, Q_VECTORIZED);
        }
        barrier(CLK_LOCAL_MEM_FENCE);

        const uint length = own_query < own_tokens * PADDED_HEADS ? min(HEAD_SIZE - start, (uint)CHUNK_VALUES) : 0;
        NO_UNROLL for (uint first = 0; first < length; first += 8) {
            float8 keys[ITEM_KEYS];
            FOR_EACH(i, ITEM_KEYS) {
                const Row row =
                    matrix_row(k, k_strides, min(first_key + i * TILE_KEYS / 2 + own_key, n_keys - 1), false);
                keys[i] = row_values(row, start + first, HEAD_SIZE, K_TYPE, K_VECTORIZED);
            }
            FOR_EACH(i, ITEM_QUERIES) {
                const float4 low = q_chunks[own_query + i][first / 4], high = q_chunks[own_query + i][first / 4 + 1];
                dots[i].x = add_dot4(keys[0].hi, high, add_dot4(keys[0].lo, low, dots[i].x));
                dots[i].y = add_dot4(keys[1].hi, high, add_dot4(keys[1].lo, low, dots[i].y));
            }
        }
    }

    FOR_EACH(partial, ITEM_QUERIES / 4) {
        float2 sum = 0;
        FOR_EACH(i, 4) sum += fmax(dots[4 * partial + i], 0.0f) * query_weights[own_query + 4 * partial + i];
        partial_sums[own_query / 4 + partial][own_key] = sum.x;
        partial_sums[own_query / 4 + partial][own_key + TILE_KEYS / 2] = sum.y;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    for (uint n = LOCAL_ID; n < own_tokens * TILE_KEYS && first_key + n % TILE_KEYS < n_keys; n += GROUP_SIZE) {
        const uint key = n % TILE_KEYS, token = n / TILE_KEYS;
        const uint4 at = (uint4)(first_key + key, first_token + token, 0, sequence);
        float score = 0;
        FOR_EACH(partial, PADDED_HEADS / 4) score += partial_sums[token * (PADDED_HEADS / 4) + partial][key];
        score +=
            load_element(mask + element_offset((uint4)(at.xyz, sequence % n_mask_sequences), mask_strides), MASK_TYPE);
        store_element(dst + element_offset(at, dst_strides), TYPE_F32, score);
    }
}
