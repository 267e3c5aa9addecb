// FLASH_ATTN_EXT for prefill, on the matrix units.
//
// A sub-group takes TILE_ROWS queries, and sums SLICE_VALUES of V's values for them; further groups take the other
// slices. The group walks its split of the keys in stages, each of which it brings to SLM as half floats. Scores are
// kept in units of log2, so that a weight is a plain power of two.
#include "attention/alibi.h"
#include "attention/xmx_mask.h"
#include "attention/xmx_staging.h"

USES_MATRIX_UNITS;
CONSTANT(Bool, HAS_SOFTCAP);

// The room that the kernel has. flash_attn_xmx.rs checks the devices' profiles against it.
EXPORT(MAX_SLICE_VALUES, 128);
EXPORT(MAX_STAGE_KEYS, 64);
EXPORT(XMX_SLM_TILES, 96);
EXPORT(MMA_SLM_TILES, 128);
#define SLM_TILES (ROW_LANES == 1 ? XMX_SLM_TILES : MMA_SLM_TILES)

#define GROUP_QUERIES (GROUP_SIZE / SUB_GROUP * TILE_ROWS)
#define SCORE_TILES (STAGE_KEYS / 8)
#define FRAGMENT_VECTORS (LANE_ROWS * PART / 4) // `uint4`s in a Fragment
#define HAS_QUANTIZED_CACHE (!IS_FLOAT(K_TYPE) || !IS_FLOAT(V_TYPE))

// A weight is 2^(score - base), where the base trails the maximum score. So the weights use F16's whole range, and the
// sums need rescaling only when the maximum leads by more than MAX_LEAD. The base then rises to NEW_LEAD below it.
#define MAX_LEAD 15
#define NEW_LEAD 7

// What a lane keeps for each of its LANE_ROWS queries.
typedef struct {
    ulong mask_offset;
    float factor; // from a dot product to its score
    float slope;
    float base;
    float total; // of the weights that this lane has made
} Query;

// Stores this lane's share of its query `r` as half floats, and returns the gain that they have been given.
INLINE float store_q_fragments(global uint4 *fragments, global const float *q_row, uint r) {
    float4 maxima = 0;
#pragma unroll 4
    for (uint vector = LANE_PART; vector < K_HEAD_SIZE / 4; vector += ROW_LANES)
        maxima = fmax(maxima, fabs(vload4(vector, q_row)));
    const float gain = f16_gain(row_max(fmax(fmax(maxima.x, maxima.y), fmax(maxima.z, maxima.w))));
#pragma unroll 2
    for (uint tile = 0; tile < K_TILES; tile++) {
        FOR_EACH(i, PART / 2) {
            const uint vector = 4 * tile + LANE_PART * PART / 2 + i;
            const float4 values = K_HEAD_SIZE % 16 && vector >= K_HEAD_SIZE / 4 ? 0 : vload4(vector, q_row) * gain;
            const uint word = r * PART + 2 * i;
            ((global uint2 *)(fragments + (tile * FRAGMENT_VECTORS + word / 4) * SUB_GROUP + LANE))[word % 4 / 2] =
                (uint2)(pack_halves(values.x, values.y), pack_halves(values.z, values.w));
        }
    }
    return gain;
}

INLINE void multiply_q_with_k(private Sums *dots, global const uint4 *q_fragments, local const uint4 *k_tiles) {
    FOR_EACH(s, SCORE_TILES) dots[s] = 0;
    FOR_EACH(tile, K_TILES) {
        Fragment q;
        FOR_EACH(vector, FRAGMENT_VECTORS) {
            const uint4 words = q_fragments[(tile * FRAGMENT_VECTORS + vector) * SUB_GROUP + LANE];
            FOR_EACH(i, 4) q[4 * vector + i] = words[i];
        }
        FOR_EACH(s, SCORE_TILES)
            dots[s] = multiply_add(q, load_tile(k_tiles + (s * K_TILES + tile) * TILE_PITCH), dots[s], false);
    }
}

INLINE void scale_scores(private Sums *scores, private const Query *queries, float softcap) {
    FOR_EACH(s, SCORE_TILES) {
        FOR_EACH(i, LANE_ROWS * PART) {
            scores[s][i] *= queries[i / PART].factor;
            if (HAS_SOFTCAP) scores[s][i] = softcap * M_LOG2E_F * tanh(scores[s][i]);
        }
    }
}

INLINE void add_mask(private Sums *scores, private const Query *queries, ConstBytes mask, uint start, uint end) {
    FOR_EACH(r, LANE_ROWS) {
        FOR_EACH(vector, STAGE_KEYS / ROW_LANES / 4) {
            // Of each 16 keys, the lane has 2 * PART consecutive ones.
            const uint key = start + LANE_PART * 2 * PART, offset = vector / (PART / 2) * 16 + vector % (PART / 2) * 4;
            const float4 biases = from_16_bits4(load_mask4(mask + queries[r].mask_offset, key, offset, end), TYPE_F16);
            FOR_EACH(i, 4) {
                const uint s = (4 * vector + i) / PART, n = r * PART + (4 * vector + i) % PART;
                scores[s][n] = biases[i] == -INFINITY ? -INFINITY : fma(queries[r].slope, biases[i], scores[s][n]);
            }
        }
    }
}

// Raises the base of each query whose scores lead it too far, and rescales what has been summed.
INLINE void raise_bases(private Query *queries, private Sums *sums, private const Sums *scores) {
    float new_bases[LANE_ROWS];
    bool has_risen = false;
    FOR_EACH(r, LANE_ROWS) {
        float maximum = -INFINITY;
        FOR_EACH(s, SCORE_TILES)
            FOR_EACH(i, PART) maximum = fmax(maximum, scores[s][r * PART + i]);
        maximum = row_max(maximum);
        new_bases[r] = maximum - queries[r].base > MAX_LEAD ? maximum - NEW_LEAD : queries[r].base;
        has_risen |= new_bases[r] != queries[r].base;
    }
    if (!any_in_sub_group(has_risen)) return;
    FOR_EACH(r, LANE_ROWS) {
        const float decay = native_exp2(queries[r].base - new_bases[r]);
        FOR_EACH(tile, V_TILES)
            FOR_EACH(i, PART) sums[tile][r * PART + i] *= decay;
        queries[r].total *= decay;
        queries[r].base = new_bases[r];
    }
}

INLINE void add_weighted_values(private Sums *sums, private Query *queries, private const Sums *scores,
                                local const uint4 *v_tiles) {
    FOR_EACH(tile_row, STAGE_KEYS / 16) {
        Fragment weights;
        FOR_EACH(r, LANE_ROWS) {
            FOR_EACH(pair, PART) {
                const uint s = 2 * tile_row + 2 * pair / PART, n = r * PART + 2 * pair % PART;
                const float low = native_exp2(scores[s][n] - queries[r].base);
                const float high = native_exp2(scores[s][n + 1] - queries[r].base);
                queries[r].total += low + high;
                weights[r * PART + pair] = pack_halves(low, high);
            }
        }
        FOR_EACH(tile, V_TILES) {
            const Tile values = load_tile(v_tiles + (tile_row * V_TILES + tile) * TILE_PITCH);
            sums[tile] = multiply_add(weights, values, sums[tile], false);
        }
    }
}

KERNEL flash_attn_xmx(FLASH_ATTN_PARAMETERS, ALIBI,
                      global uint4 *q_fragments // scratch for Q, which the registers cannot hold beside the sums
) {
    local uint4 k_tiles[SLM_TILES * TILE_PITCH];
    local uint4 *v_tiles = k_tiles + SCORE_TILES * K_TILES * TILE_PITCH;
    // For each key of a window: whether any of the group's queries sees it, and whether any has a bias for it.
    local uint visible[MAX_GROUP_SIZE / 4], biased[MAX_GROUP_SIZE / 4];
    // Of K and of V: the largest bound that has overflowed F16.
    local uint overflows[2];
    local uint *k_overflow = overflows, *v_overflow = overflows + 1;
    if (LOCAL_ID < 2) overflows[LOCAL_ID] = 0;
    float k_gain = 1, v_gain = 1;

    const uint n_slices = (V_HEAD_SIZE + SLICE_VALUES - 1) / SLICE_VALUES;
    const uint group_tile = first_tile + (uint)get_group_id(0);
    const uint first_value = group_tile % n_slices * SLICE_VALUES, first_query = group_tile / n_slices * GROUP_QUERIES;
    const Batch batch = batch_of_group(first_batch, n_tokens, n_kv_heads, gqa_ratio);
    const uint own_query = first_query + sub_group_id() * TILE_ROWS;
    const uint split = get_group_id(1), end = min((split + 1) * split_keys, n_keys);
    const Cache k_cache = CACHE_OF(k, batch), v_cache = CACHE_OF(v, batch);
    const Mask batch_mask = {.data = mask,
                             .sequence_offset = batch.sequence % n_mask_sequences * mask_strides.w,
                             .token_stride = mask_strides.y,
                             .head_stride = mask_strides.z,
                             .n_heads = n_mask_heads};

    const uint group = (get_group_id(2) * get_num_groups(1) + split) * get_num_groups(0) + get_group_id(0);
    q_fragments += (group * (GROUP_SIZE / SUB_GROUP) + sub_group_id()) * K_TILES * FRAGMENT_VECTORS * SUB_GROUP;
    Query queries[LANE_ROWS];
    FOR_EACH(r, LANE_ROWS) {
        const uint query = min(own_query + lane_row(r), batch.last_query);
        const uint token = token_of(batch, query), head = head_of(batch, query);
        const ConstBytes q_row = q + row_offset((uint4)(0, token, head, batch.sequence), q_strides);
        const float q_gain = store_q_fragments(q_fragments, (global const float *)q_row, r);
        queries[r].factor = scale * inverse_power(q_gain) * (HAS_SOFTCAP ? 1 : M_LOG2E_F);
        queries[r].slope = alibi_slope(alibi_heads, alibi_step, head) * M_LOG2E_F;
        queries[r].mask_offset = mask_row_offset(batch_mask, token, head);
        queries[r].base = -FLT_MAX;
        queries[r].total = 0;
    }
    Sums sums[MAX_SLICE_VALUES / 8];
    FOR_EACH(tile, V_TILES) sums[tile] = 0;

    NO_UNROLL for (uint start = split * split_keys; start < end; start += STAGE_KEYS) {
        const uint in_window = (start - split * split_keys) % WINDOW_KEYS;
        if (in_window == 0)
            scan_window(visible, biased, batch_mask, batch, first_query, GROUP_QUERIES, start, end, STAGE_KEYS);
        barrier(CLK_LOCAL_MEM_FENCE);
        if (!any_in_stage(visible, in_window, STAGE_KEYS)) continue;
        const bool has_bias = any_in_stage(biased, in_window, STAGE_KEYS);

        local const uchar *visible_bits = (local const uchar *)visible + in_window / 8;
        stage_k(k_tiles, k_cache, start, end, visible_bits, k_gain, k_overflow);
        stage_v(v_tiles, v_cache, start, end, first_value, visible_bits, v_gain, v_overflow);
        prefetch_stage(k_cache, cache_bytes(K_HEAD_SIZE, K_TYPE), start + STAGE_KEYS, end);
        prefetch_stage(v_cache, cache_bytes(V_HEAD_SIZE, V_TYPE), start + STAGE_KEYS, end);
        barrier(CLK_LOCAL_MEM_FENCE);

        const float new_k_gain = gain_for(*k_overflow, K_TYPE), new_v_gain = gain_for(*v_overflow, V_TYPE);
        if (HAS_QUANTIZED_CACHE && (new_k_gain != k_gain || new_v_gain != v_gain)) {
            // This stage has overflowed F16, and is done again with the new gains.
            FOR_EACH(r, LANE_ROWS) queries[r].factor *= k_gain * inverse_power(new_k_gain);
            FOR_EACH(tile, V_TILES) sums[tile] *= new_v_gain * inverse_power(v_gain);
            k_gain = new_k_gain;
            v_gain = new_v_gain;
            start -= STAGE_KEYS;
            continue;
        }
        if (has_bias) {
            move_infinities_to_keys(v_tiles, k_tiles);
            barrier(CLK_LOCAL_MEM_FENCE);
        }

        Sums scores[MAX_STAGE_KEYS / 8];
        multiply_q_with_k(scores, q_fragments, k_tiles);
        scale_scores(scores, queries, softcap);
        if (has_bias) add_mask(scores, queries, mask, start, end);
        raise_bases(queries, sums, scores);
        add_weighted_values(sums, queries, scores, v_tiles);
    }

    FOR_EACH(r, LANE_ROWS) {
        const float total_of_keys = row_sum(queries[r].total);
        const uint query = own_query + lane_row(r);
        if (query > batch.last_query) continue;
        // The sink joins last. As a first base it would push the weights of much lower scores out of F16's range.
        const uint head = head_of(batch, query);
        const float sink = sinks && split == 0 ? fmin(sinks[head] * M_LOG2E_F, FLT_MAX) : -INFINITY;
        const float base = fmax(queries[r].base, sink), decay = exp2(queries[r].base - base);
        const float total = total_of_keys * decay + exp2(sink - base);
        const float inverse = decay * inverse_power(v_gain) / total;

        const ulong row = dst_row_of(batch, query);
        global float *own = dst + row * V_HEAD_SIZE + first_value + LANE_PART * PART;
        FOR_EACH(tile, V_TILES) {
            if (V_HEAD_SIZE % SLICE_VALUES == 0 || first_value + 8 * tile < V_HEAD_SIZE)
                FOR_EACH(i, PART) own[8 * tile + i] = total == 0 ? 0 : sums[tile][r * PART + i] * inverse;
        }
        if (split_log_weights && first_value == 0 && LANE_PART == 0)
            split_log_weights[row] = base * M_LN2_F + log(total);
    }
}
