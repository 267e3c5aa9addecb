// SOFT_MAX of each scaled and masked row. A group takes one chunk of a row.
#include "attention/alibi.h"
#include "common/reduce.h"
#include "common/row_chunks.h"

// Rows of one chunk take one launch. Longer ones take two: the first finds each chunk's maximum and sum, and the second
// merges those and writes the result.
typedef enum { PASS_WHOLE_ROWS, PASS_CHUNK_STATS, PASS_NORMALIZE } SoftMaxPass;

CONSTANT(SoftMaxPass, PASS);
CONSTANT(Bool, HAS_MASK);
CONSTANT(Type, MASK_TYPE);
CONSTANT(Bool, VECTORIZED);

KERNEL soft_max(ConstBytes src, // contiguous F32, as `dst` is
                OPTIONAL_SRC(mask),
                Extent mask_rows,                            // (1, the mask's other three sizes)
                NULLABLE global const float *restrict sinks, // one for each head
                Bytes dst,
                NULLABLE global float2 *chunk_stats, // the maximum and the sum of each chunk, between two passes
                float scale, ALIBI, uint row_length,
                Extent groups // (the chunks of a row, src's other three sizes)
) {
    local float max_slots[REDUCTION_SLOTS], sum_slots[REDUCTION_SLOTS];

    const uint4 at = unravel(get_group_id(0), groups), sizes = sizes_of(groups);
    const ulong row = at.y + sizes.y * (at.z + sizes.z * at.w);
    const float slope = alibi_slope(alibi_heads, alibi_step, at.z), sink = sinks ? sinks[at.z] : -INFINITY;

    float4 scores[MAX_ITEM_VECTORS];
    FOR_EACH(i, ITEM_VECTORS) {
        const uint first = vector_start(at.x, i);
        float4 score = scale * load4(src + 4 * row * row_length, 4, first, row_length, TYPE_F32, VECTORIZED);
        if (HAS_MASK) {
            const ConstBytes mask_row = mask + row_offset(broadcast(at, mask_rows), mask_strides);
            score += slope * load4(mask_row, type_size(MASK_TYPE), first, row_length, MASK_TYPE, VECTORIZED);
        }
        scores[i] = select((float4)-INFINITY, score, are_before(first, row_length));
    }

    // The maximum stays finite, so that a chunk which is all masked sums to zero rather than to NaN.
    float maximum = fmax(sink, -FLT_MAX), sum = 0;
    const uint merged = PASS == PASS_NORMALIZE ? sizes.x : 0;
    for (uint chunk = LOCAL_ID; chunk < merged; chunk += GROUP_SIZE)
        maximum = fmax(maximum, chunk_stats[row * merged + chunk].x);
    FOR_EACH(i, ITEM_VECTORS) maximum = fmax(maximum, max4(scores[i]));
    maximum = group_max(maximum, max_slots);

    FOR_EACH(i, ITEM_VECTORS) {
        scores[i] = exp(scores[i] - maximum);
        if (PASS != PASS_NORMALIZE) sum += sum4(scores[i]);
    }
    for (uint chunk = LOCAL_ID; chunk < merged; chunk += GROUP_SIZE) {
        const float2 stats = chunk_stats[row * merged + chunk];
        const float chunk_maximum = stats.x, chunk_sum = stats.y;
        sum += chunk_sum * exp(chunk_maximum - maximum);
    }
    sum = group_sum(sum, sum_slots);

    if (PASS == PASS_CHUNK_STATS) {
        if (LOCAL_ID == 0) chunk_stats[get_group_id(0)] = (float2)(maximum, sum);
        return;
    }
    const float inverse = 1 / (sum + exp(sink - maximum));
    dst += 4 * row * row_length;
    FOR_EACH(i, ITEM_VECTORS) store4(dst, 4, vector_start(at.x, i), row_length, VECTORIZED, scores[i] * inverse);
}
