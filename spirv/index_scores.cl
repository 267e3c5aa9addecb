// The scores by which sparse attention picks its keys: the weighted sum over heads of max(query . key, 0), plus a mask.
// A group of 256 multiplies KEYS keys with 64 queries, which are all the heads of as many tokens as fit. An item has two
// keys, and DEPTH queries that it shares with its sub-group.
#include "constants.h"
FORMATS(float, q4_0, q4_1, q5_0, q5_1, q8_0, iq4_nl);
#include "common/vec4.h"
#include "quant/dequantize.h"

#define QUERIES 64
#define KEYS (2 * MAX_GROUP_SIZE / QUERIES * DEPTH)
#define MOST_DEPTH 16
// The values of each query that SLM holds at once.
#define WINDOW 64

// ROWS is the heads, rounded up to whole fours, and COLUMNS the tokens of a group.
// queries: (value, head, token, sequence)    keys: (value, key, 1, sequence)
// weights: (head, token, 1, sequence)        mask and target: (key, token, 1, sequence)
// sizes:   the heads, the keys, the tokens, and the mask's sequences
// tiles:   (those across the keys, across the tokens, 1, the sequences)
KERNEL index_scores(ConstBytes restrict queries, Strides query_strides, ConstBytes restrict keys, Strides key_strides, ConstBytes restrict weights,
                    Strides weight_strides, ConstBytes restrict mask, Strides mask_strides, Bytes target, Strides target_strides,
                    uint4 sizes, Extent tiles) {
    local float4 window[QUERIES][WINDOW / 4];
    local float query_weights[QUERIES], partial[QUERIES / 4][2 * MAX_GROUP_SIZE / QUERIES * MOST_DEPTH];

    const uint4 at = unravel(get_group_id(0), tiles);
    const uint first_key = at.x * KEYS, first_token = at.y * COLUMNS, tokens = min(sizes.z - first_token, COLUMNS);
    const uint slot = LOCAL_ID % (KEYS / 2), first_query = LOCAL_ID / (KEYS / 2) * DEPTH;
    keys += at.w * key_strides.w;
    if (LOCAL_ID < QUERIES) {
        const uint4 place = (uint4)(LOCAL_ID % ROWS, first_token + LOCAL_ID / ROWS, 0, at.w);
        const bool exists = place.x < sizes.x && LOCAL_ID / ROWS < tokens;
        query_weights[LOCAL_ID] = exists ? load_element(weights + element_offset(place, weight_strides), TYPE_F32) : 0;
    }

    float2 dots[MOST_DEPTH];
    FOR_EACH(q, DEPTH) dots[q] = 0;
    NO_UNROLL for (uint start = 0; start < KEY_SIZE; start += WINDOW) {
        barrier(CLK_LOCAL_MEM_FENCE);
        FOR_EACH(i, QUERIES * WINDOW / 4 / MAX_GROUP_SIZE) {
            const uint n = i * MAX_GROUP_SIZE + LOCAL_ID, query = n / (WINDOW / 4), four = n % (WINDOW / 4);
            const uint4 place = (uint4)(0, min(query % ROWS, sizes.x - 1), first_token + min(query / ROWS, tokens - 1), at.w);
            const ConstBytes row = queries + row_offset(place, query_strides);
            window[query][four] = load4(row, query_strides.x, start + 4 * four, KEY_SIZE, TYPE_F32, SECOND_WIDE);
        }
        barrier(CLK_LOCAL_MEM_FENCE);

        const uint length = first_query < tokens * ROWS ? min(KEY_SIZE - start, (uint)WINDOW) : 0;
        NO_UNROLL for (uint first = 0; first < length; first += 8) {
            float8 key[2];
            FOR_EACH(k, 2) {
                const Row row = matrix_row(keys, key_strides, min(first_key + k * KEYS / 2 + slot, sizes.y - 1), false);
                key[k] = row_values(row, start + first, KEY_SIZE, SOURCE_TYPE, SOURCE_WIDE);
            }
            FOR_EACH(q, DEPTH) {
                const float4 low = window[first_query + q][first / 4], high = window[first_query + q][first / 4 + 1];
                dots[q].x = add_dot4(key[0].hi, high, add_dot4(key[0].lo, low, dots[q].x));
                dots[q].y = add_dot4(key[1].hi, high, add_dot4(key[1].lo, low, dots[q].y));
            }
        }
    }

    FOR_EACH(four, DEPTH / 4) {
        float2 sum = 0;
        FOR_EACH(q, 4) sum += fmax(dots[4 * four + q], 0.0f) * query_weights[first_query + 4 * four + q];
        partial[first_query / 4 + four][slot] = sum.x;
        partial[first_query / 4 + four][slot + KEYS / 2] = sum.y;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    for (uint n = LOCAL_ID; n < tokens * KEYS && first_key + n % KEYS < sizes.y; n += GROUP_SIZE) {
        const uint4 place = (uint4)(first_key + n % KEYS, first_token + n / KEYS, 0, at.w);
        float score = 0;
        FOR_EACH(four, ROWS / 4) score += partial[n / KEYS * (ROWS / 4) + four][n % KEYS];
        score += load_element(mask + element_offset((uint4)(place.xyz, at.w % sizes.w), mask_strides), SECOND_TYPE);
        store_element(target + element_offset(place, target_strides), TYPE_F32, score);
    }
}
