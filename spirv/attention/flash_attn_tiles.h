// FLASH_ATTN_EXT in tiles of half floats, for any binding of common/matrix.h. tile_shape.h says who does what.
//
// Each score is computed once: a sub-group multiplies only its slice of Q and K, and the slices' products are added up
// through SLM. Scores are kept in units of log2, so that a weight is a plain power of two.
#ifndef FLASH_ATTN_TILES_H
#define FLASH_ATTN_TILES_H
#include "attention/alibi.h"
#include "attention/tile_mask.h"
#include "attention/tile_staging.h"

CONSTANT(Bool, HAS_SOFTCAP);

// A sub-group goes through a stage in steps, and has the scores of one step in its registers.
#define STEP_KEYS CONST_MIN(STAGE_KEYS, MAX_STEP_KEYS)
#define SCORE_TILES (STEP_KEYS / 8)
#define HAS_QUANTIZED_CACHE (!IS_FLOAT(K_TYPE) || !IS_FLOAT(V_TYPE))

// A weight is 2^(score - base), where the base trails the maximum score. So the weights use F16's whole range, and the
// sums need rescaling only when the maximum leads by more than MAX_LEAD. The base then rises to about NEW_LEAD below
// it. It is a whole number, so that a weight is rounded alike whatever the tile.
#define MAX_LEAD 15
#define NEW_LEAD 7

// What a lane keeps for each of its LANE_ROWS queries.
typedef struct {
    float factor; // from a dot product to its score
    float base;
    float total; // of the weights that this lane has made
} Query;

INLINE float4 load_q4(global const float *q_row, uint vector) {
    const bool may_be_beyond = K_SQUARES * 16 != K_HEAD_SIZE;
    const float4 values = vload4(may_be_beyond ? min(vector, K_HEAD_SIZE / 4 - 1) : vector, q_row);
    return may_be_beyond && vector >= K_HEAD_SIZE / 4 ? 0 : values;
}

// Loads this lane's share of a slice of its query `r` as half floats, and returns the gain that they have been given.
INLINE float load_q(private Fragment *fragments, global const float *q_row, uint slice, uint r) {
    const uint first = 4 * slice * K_SLICE_SQUARES;
    float4 maxima = 0;
    // Unrolled, this loop would keep all its floats in registers for the next.
    const uint at_once = K_SLICE_SQUARES % 2 ? 1 : 2;
    NO_UNROLL for (uint square = 0; square < K_SLICE_SQUARES; square += at_once) {
        FOR_EACH(i, at_once * PART / 2)
            maxima = fmax(maxima, fabs(load_q4(q_row, first + 4 * square + i * ROW_LANES + LANE_PART)));
    }
    const float gain = f16_gain(row_max(fmax(fmax(maxima.x, maxima.y), fmax(maxima.z, maxima.w))));
    FOR_EACH(tile, K_SLICE_SQUARES) {
        FOR_EACH(i, PART / 2) {
            const float4 values = load_q4(q_row, first + 4 * tile + LANE_PART * PART / 2 + i) * gain;
            fragments[tile][r * PART + 2 * i] = pack_halves(values.x, values.y);
            fragments[tile][r * PART + 2 * i + 1] = pack_halves(values.z, values.w);
        }
    }
    return gain;
}

// One slice's share of the scores of the step that starts at the stage's key `step`.
INLINE void multiply_q_with_k(private Sums *scores, private const Fragment *q, private const Query *queries, Stage k,
                              local const uint4 *k_squares, uint slice, uint step) {
    FOR_EACH(s, SCORE_TILES) scores[s] = 0;
#if HAS_2D_LOADS
    // Several slices leave registers for only two tiles.
    const uint at_once = SLICES > 1 || K_SLICE_SQUARES > 8 ? 1 : 2;
    FOR_EACH(pair, K_2D_LOADS ? (K_SLICE_SQUARES + 1) / 2 : 0) {
        FOR_EACH(load, 2 / at_once) {
            const int2 at = (int2)(16 * (slice * K_SLICE_SQUARES + 2 * pair), k.start + step + 8 * load);
            Tile tiles[4];
            load_rows(k.cache.data, 2 * K_HEAD_SIZE, k.n_keys, k.cache.row_stride, at, 8 * at_once, tiles);
            FOR_EACH(i, 2 * pair + 1 < K_SLICE_SQUARES ? 2 * at_once : at_once) {
                const uint s = load + i % at_once;
                scores[s] = multiply_add(q[2 * pair + i / at_once], tiles[i], scores[s], false);
            }
        }
    }
#endif
    local const uint4 *own = k_squares + square_offset(step / 16 * K_SQUARES + slice * K_SLICE_SQUARES, K_TYPE);
    FOR_EACH(square, K_2D_LOADS ? 0 : K_SLICE_SQUARES) {
        FOR_EACH(row, STEP_KEYS / 16)
            multiply_add_two_tiles(q[square], own + square_offset(row * K_SQUARES + square, K_TYPE), scores + 2 * row);
    }
    FOR_EACH(s, SCORE_TILES)
        FOR_EACH(i, LANE_ROWS * PART) scores[s][i] *= queries[i / PART].factor;
}

// Where a sub-group's share of the scores from the stage's key `key` on lies.
INLINE local float *share_at(local float *shares, uint sub_group, uint key) {
    return shares + (sub_group * STAGE_KEYS + key) * TILE_ROWS;
}

// With many slices the group adds up their shares once, in place of the first. That is worth a barrier.
#define ADDS_SHARES_ONCE (SLICES >= 8 || (SLICES >= 4 && GROUP_SIZE >= 256))

INLINE void add_shares_to_first(local float *shares, uint n_tiles, uint item) {
    const uint share_vectors = STAGE_KEYS * TILE_ROWS / 4;
    NO_UNROLL for (uint i = item; i < n_tiles * share_vectors; i += GROUP_SIZE) {
        local float4 *first = (local float4 *)shares + i / share_vectors * SLICES * share_vectors + i % share_vectors;
        float4 sum = *first;
#pragma unroll 4
        for (uint slice = 1; slice < SLICES; slice++) sum += first[slice * share_vectors];
        *first = sum;
    }
}

// Every slice adds them in the same order, and so gets the same weights.
INLINE void read_scores(private Sums *scores, local float *first_share) {
    FOR_EACH(slice, ADDS_SHARES_ONCE ? 1 : SLICES) {
        FOR_EACH(s, SCORE_TILES) {
            const Sums share = read_sums(share_at(first_share, slice, 8 * s));
            scores[s] = slice > 0 ? scores[s] + share : share;
        }
    }
}

// The hyperbolic tangent is spelled out, since the library's takes more registers than are free here.
INLINE void cap_scores(private Sums *scores, float softcap) {
    FOR_EACH(s, SCORE_TILES) {
        FOR_EACH(i, LANE_ROWS * PART)
            scores[s][i] = softcap * M_LOG2E_F * (1 - 2 * native_recip(1 + native_exp2(2 * scores[s][i])));
    }
}

// A query's.
typedef struct {
    ConstBytes data;
    float slope;
} MaskRow;

EXPORT(MASK_ROW_BYTES, 16);
_Static_assert(sizeof(MaskRow) == MASK_ROW_BYTES, "Rust allocates by MASK_ROW_BYTES");

// Of each 16 keys, a lane has the scores of 2 * PART consecutive ones. This is the key of its score `index` in a step,
// but for the lane's own offset.
INLINE uint key_of_score(uint index) { return index / (2 * PART) * 16 + index % (2 * PART); }

INLINE void spoil_scores(private Sums *scores, local const uint *spoiled_in, uint start, uint step) {
    FOR_EACH(i, STEP_KEYS / ROW_LANES) {
        const bool is_spoiled = (spoiled_in + step + LANE_PART * 2 * PART)[key_of_score(i)] == start;
        FOR_EACH(r, LANE_ROWS)
            if (is_spoiled) scores[i / PART][r * PART + i % PART] = NAN;
    }
}

// For the lane's query `r`, whose row of the mask this is. The step starts at `first_key`.
INLINE void add_mask(private Sums *scores, uint r, MaskRow row, uint first_key, uint n_keys) {
    FOR_EACH(vector, STEP_KEYS / ROW_LANES / 4) {
        const uint2 halves = load_mask4(row.data, first_key + LANE_PART * 2 * PART, key_of_score(4 * vector), n_keys);
        const float4 biases = from_16_bits4(halves, TYPE_F16);
        FOR_EACH(i, 4) {
            const uint s = (4 * vector + i) / PART, n = r * PART + (4 * vector + i) % PART;
            scores[s][n] = biases[i] == -INFINITY ? -INFINITY : fma(row.slope, biases[i], scores[s][n]);
        }
    }
}

// Raises the base of each query whose scores lead it too far, and rescales what has been summed.
INLINE void raise_bases(private Query *queries, private Sums *sums, private const Sums *scores) {
    float maxima[LANE_ROWS];
    bool leads_too_far = false;
    FOR_EACH(r, LANE_ROWS) {
        float4 four = -INFINITY;
        FOR_EACH(i, SCORE_TILES * PART) {
            const float score = scores[i / PART][r * PART + i % PART];
            four[i % 4] = i < 4 ? score : fmax(four[i % 4], score);
        }
        maxima[r] = fmax(fmax(four.x, four.y), fmax(four.z, four.w));
        leads_too_far |= maxima[r] - queries[r].base > MAX_LEAD;
    }
    if (!any_in_sub_group(leads_too_far)) return;
    FOR_EACH(r, LANE_ROWS) {
        const float maximum = row_max(maxima[r]), old_base = queries[r].base;
        queries[r].base = maximum - old_base > MAX_LEAD ? floor(maximum) - NEW_LEAD : old_base;
        const float decay = native_exp2(old_base - queries[r].base);
        FOR_EACH(tile, SUMS_TILES)
            FOR_EACH(i, PART) sums[tile][r * PART + i] *= decay;
        queries[r].total *= decay;
    }
}

// `v_squares` starts at the step and at the slice.
INLINE void add_weighted_values(private Sums *sums, private Query *queries, private const Sums *scores,
                                local const uint4 *v_squares) {
    FOR_EACH(row, STEP_KEYS / 16) {
        Fragment weights;
        FOR_EACH(r, LANE_ROWS) {
            float each[2 * PART];
            FOR_EACH(i, 2 * PART) each[i] = scores[2 * row + i / PART][r * PART + i % PART] - queries[r].base;
            FOR_EACH(i, 2 * PART) each[i] = native_exp2(each[i]);
            FOR_EACH(pair, PART) weights[r * PART + pair] = pack_halves(each[2 * pair], each[2 * pair + 1]);
            UNROLL for (uint count = PART; count; count /= 2) FOR_EACH(i, count) each[i] += each[i + count];
            queries[r].total += each[0];
        }
        FOR_EACH(square, V_SLICE_SQUARES)
            multiply_add_v_square(weights, v_squares + square_offset(row * V_ROW_SQUARES + square, V_TYPE),
                                  sums + 2 * square);
    }
}

// Stores this lane's share of a slice of the result for its query `r`. `sink` is in units of log2.
INLINE void store_mean(global float *dst, global float *split_log_weights, ulong row, private const Sums *sums,
                       Query query, uint slice, uint r, float sink, float v_gain) {
    // The sink joins last. As a first base it would push the weights of much lower scores out of F16's range.
    const float base = fmax(query.base, sink), decay = exp2(query.base - base);
    const float total = query.total * decay + exp2(sink - base), inverse = decay * inverse_power(v_gain) / total;
    if (split_log_weights) {
        if (slice == 0 && LANE_PART == 0) split_log_weights[row] = base * M_LN2_F + log(total);
        // flash_attn_combine reads no mean of a split without weight.
        if (total == 0) return;
    }
    global float *own = dst + row * V_HEAD_SIZE + slice * SLICE_VALUES + LANE_PART * PART;
    FOR_EACH(tile, SUMS_TILES) {
        if (V_HEAD_SIZE % SLICE_VALUES == 0 || slice * SLICE_VALUES + 8 * tile < V_HEAD_SIZE)
            FOR_EACH(i, PART) own[8 * tile + i] = total == 0 ? 0 : sums[tile][r * PART + i] * inverse;
    }
}

// What the loop over the stages seldom needs. It waits in SLM, so that it takes no registers.
typedef struct {
    Mask mask;
    Batch batch;
    Queries own;
    global const float *sinks;
    global float *dst, *split_log_weights;
} Parked;

// No less than the kernel's own arrays take.
EXPORT(OWN_SLM_BYTES, 1472);

KERNEL KERNEL_NAME(FLASH_ATTN_PARAMETERS, ALIBI, local uint4 *k_squares, local uint4 *v_squares,
                   local float *shares,     // of a stage's scores, one for each sub-group that has queries
                   local MaskRow *mask_rows // one for each of their queries
) {
    // For each key of a window: whether any of the group's queries sees it, and whether any has a bias for it.
    local uint visible[MAX_WINDOW_WORDS], biased[MAX_WINDOW_WORDS];
    local uint spoiled_in[RUN_KEYS + 1];
    // Of K and of V: the largest bound that has overflowed F16. Where V is in K, the first is for both.
    local uint overflows[2];
    local Parked parked;
    _Static_assert(
        sizeof visible + sizeof biased + sizeof spoiled_in + sizeof overflows + sizeof parked <= OWN_SLM_BYTES, "");
    if (SLICE_VALUES <= 64 && K_SLICE_SQUARES <= 4 && GROUP_SIZE == 256) keep_room_for_two_groups();
    if (LOCAL_ID < 2) overflows[LOCAL_ID] = 0;
    NO_UNROLL for (uint key = LOCAL_ID; key <= STAGE_KEYS; key += GROUP_SIZE) spoiled_in[key] = UINT_MAX;
    if (!K_2D_LOADS) clear_k_padding(k_squares);
    // `remove_infinities` then changes K too, but only of keys whose scores are replaced.
    if (V_IS_K && HAS_TRANSPOSING_LOADS) v_squares = k_squares;

    const Batch batch = batch_of_group(first_batch, n_tokens, n_kv_heads, gqa_ratio);
    const Queries own = queries_of_group(batch, first_tile + (uint)get_group_id(0));
    const uint n_tiles = (own.last - own.first) / TILE_ROWS + 1;
    const uint sub_group = own_sub_group();
    const uint slice = sub_group % SLICES, in_group = sub_group / SLICES * TILE_ROWS;
    const bool has_queries = sub_group < n_tiles * SLICES;
    const Mask batch_mask = {.data = mask,
                             .sequence_offset = seldom_wrapped(batch.sequence, n_mask_sequences) * mask_strides.w,
                             .token_stride = mask_strides.y,
                             .head_stride = mask_strides.z,
                             .n_heads = n_mask_heads};
    prefetch_window(batch_mask, batch, own, 0, n_keys);
    if (LOCAL_ID == 0) parked = (Parked){batch_mask, batch, own, sinks, dst, split_log_weights};
    Stage k_stage = {
        .cache = CACHE_OF(k, batch), .sub_group = sub_group, .n_keys = n_keys, .gain = 1, .overflow = overflows};
    Stage v_stage = {.cache = CACHE_OF(v, batch),
                     .sub_group = sub_group,
                     .n_keys = n_keys,
                     .gain = 1,
                     .overflow = overflows + !V_IS_K};
    uint2 known_bounds = 0;

    // Q is on its way while the mask is read, and the first stage while Q is.
    global const float *q_rows[LANE_ROWS];
    FOR_EACH(r, LANE_ROWS) {
        const uint query = min(own.first + in_group + lane_row(r), own.last);
        const uint4 at = (uint4)(0, token_of(batch, query), head_of(batch, query), batch.sequence);
        if (has_queries && slice == 0 && LANE_PART == 0) {
            const float slope = alibi_slope(alibi_heads, alibi_step, at.z) * M_LOG2E_F;
            mask_rows[in_group + lane_row(r)] = (MaskRow){mask + mask_row_offset(batch_mask, at.y, at.z), slope};
        }
        q_rows[r] = (global const float *)(q + row_offset(at, q_strides));
        FOR_EACH(line, K_SLICE_SQUARES)
            prefetch_line((ConstBytes)(q_rows[r] + min(16 * (slice * K_SLICE_SQUARES + line), K_HEAD_SIZE - 1)));
    }
    scan_window(visible, biased, batch_mask, batch, own, 0, n_keys);
    uint stages = stages_with(visible, 0);
    if (stages) prefetch_stages(k_stage, v_stage, key_of_split(first_key_in(stages)));

    Fragment q_fragments[MAX_Q_SLICE_VALUES / 16];
    Query queries[LANE_ROWS];
    FOR_EACH(r, LANE_ROWS) {
        const float q_gain = load_q(q_fragments, q_rows[r], slice, r);
        queries[r].factor = scale * inverse_power(q_gain) * M_LOG2E_F;
        queries[r].base = -FLT_MAX;
        queries[r].total = 0;
    }
    Sums sums[MAX_SLICE_VALUES / 8];
    FOR_EACH(tile, 2 * V_SLICE_SQUARES) sums[tile] = 0;

    // Every split has keys. A test before the loop would make Intel's compiler put off converting Q, and spill it.
    uint first = 0;
    NO_UNROLL while (true) {
        const uint in_window = first % WINDOW_KEYS;
        const uint biased_stages = stages_with(biased, first);
        uint start = key_of_split(first + first_key_in(stages));

        NO_UNROLL while (stages) {
            const uint in_word = first_key_in(stages), later_stages = stages & (stages - 1);
            const uint next = key_of_split(first + first_key_in(later_stages));
            const bool has_bias = biased_stages & (stages ^ later_stages);
            k_stage.start = v_stage.start = start;
            k_stage.visible_bits = v_stage.visible_bits = (local const uchar *)visible + (in_window + in_word) / 8;
            // Whether the next word's first stage is visible is not known yet. It likely is if this word's last one is.
            const bool has_next = later_stages || (stages >> 31 && next < n_keys);
            stage_keys(k_squares, v_squares, k_stage, v_stage, has_next, next);
            // With 2D loads the slices' scores need nothing from SLM, and the barrier after them serves V too.
            if (!K_2D_LOADS || SLICES == 1 || has_bias) barrier(CLK_LOCAL_MEM_FENCE);

            const uint2 bounds = HAS_QUANTIZED_CACHE ? vload2(0, overflows) : 0;
            const uint zero = opaque_zero(v_stage.start);
            Sums scores[MAX_STEP_KEYS / 8];
            if (SLICES > 1 && has_queries) {
                NO_UNROLL for (uint step = 0; step < STAGE_KEYS; step += STEP_KEYS) {
                    multiply_q_with_k(scores, q_fragments, queries, k_stage, k_squares + zero, slice, step);
                    FOR_EACH(s, SCORE_TILES)
                        write_sums(share_at(shares + 4 * zero, sub_group, step + 8 * s), scores[s]);
                }
            }
            if ((bounds.x ^ known_bounds.x) | (bounds.y ^ known_bounds.y)) {
                known_bounds = bounds;
                const float k_gain = gain_for(bounds.x, K_TYPE);
                const float v_gain = V_IS_K ? k_gain : gain_for(bounds.y, V_TYPE);
                // This stage has overflowed F16, and is done again with the new gains.
                FOR_EACH(r, LANE_ROWS) queries[r].factor *= k_stage.gain * inverse_power(k_gain);
                FOR_EACH(tile, SUMS_TILES) sums[tile] *= v_gain * inverse_power(v_stage.gain);
                k_stage.gain = k_gain;
                v_stage.gain = v_gain;
                continue;
            }
            stages = later_stages;
            start = next;

            if (has_bias) remove_infinities(v_squares, spoiled_in, v_stage);
            if (SLICES > 1 || has_bias) barrier(CLK_LOCAL_MEM_FENCE);
            if (ADDS_SHARES_ONCE) {
                add_shares_to_first(shares, n_tiles, sub_group * SUB_GROUP + lane_in(v_stage));
                barrier(CLK_LOCAL_MEM_FENCE);
            }
            if (!has_queries) continue;

            NO_UNROLL for (uint step = 0; step < STAGE_KEYS; step += STEP_KEYS) {
                if (SLICES > 1) read_scores(scores, share_at(shares + 4 * zero, sub_group - slice, step));
                else multiply_q_with_k(scores, q_fragments, queries, k_stage, k_squares + zero, 0, step);
                if (HAS_SOFTCAP) cap_scores(scores, softcap);
                if (has_bias) {
                    if (spoiled_in[STAGE_KEYS] == v_stage.start) spoil_scores(scores, spoiled_in, v_stage.start, step);
                    FOR_EACH(r, LANE_ROWS)
                        add_mask(scores, r, mask_rows[in_group + lane_row(r) + zero], v_stage.start + step, n_keys);
                }
                raise_bases(queries, sums, scores);
                add_weighted_values(sums, queries, scores,
                                    v_squares + zero +
                                        square_offset(step / 16 * V_ROW_SQUARES + slice * V_SLICE_SQUARES, V_TYPE));
            }
        }
        first += WORD_KEYS;
        if (key_of_split(first) >= n_keys) break;
        if (first % WINDOW_KEYS == 0)
            scan_window(visible, biased, parked.mask, parked.batch, parked.own, first, n_keys);
        stages = stages_with(visible, first);
    }

    if (!has_queries) return;
    FOR_EACH(r, LANE_ROWS) {
        queries[r].total = row_sum(queries[r].total);
        const uint query = parked.own.first + in_group + lane_row(r);
        if (query > parked.own.last) continue;
        const bool has_sink = parked.sinks && get_group_id(1) == 0;
        const float sink = has_sink ? fmin(parked.sinks[head_of(parked.batch, query)] * M_LOG2E_F, FLT_MAX) : -INFINITY;
        const ulong row = dst_row_of(parked.batch, query);
        store_mean(parked.dst, parked.split_log_weights, row, sums, queries[r], slice, r, sink, v_stage.gain);
    }
}

#endif
