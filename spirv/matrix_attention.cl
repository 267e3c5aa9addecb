// Flash attention for many queries, on the matrix units. A sub-group takes TILE_ROWS queries, and sums ROWS of V's values
// for them; further groups take the other values. The group brings COLUMNS keys at a time to SLM, as half floats.
// MODE is the form of the mask, and HAS_SECOND that there is a soft cap.
#include "constants.h"
USES_MATRIX_UNITS;
#include "attention/alibi.h"
#include "attention/flash_attn.h"
#include "quant/kv_cache.h"
#include "common/matrix.h"

#define MAX_VALUE_TILES 16
#define MAX_SCORE_TILES 8
#define LOCAL_TILES (ROW_LANES == 1 ? 96 : 128)
#define FRAGMENT_VECTORS (LANE_ROWS * PART / 4)
#define KEY_TILES ((KEY_SIZE + 15) / 16)
#define VALUE_TILES (ROWS / 8)
#define GROUP_QUERIES (GROUP_SIZE / SUB_GROUP * TILE_ROWS)
// The gap spreads the stores of neighbouring lanes over the banks.
#define TILE_PITCH (TILE_VECTORS + 2)
#define WINDOW (8 * GROUP_SIZE)
#define HIDDEN 0xfc00u
#define HALF_NAN 0x7e00u
// Weights are powers of two above a base that trails the peak score. They use F16's whole range, and the sums are
// rescaled only when the peak has risen far.
#define NEW_PEAK 7
#define HIGHEST_PEAK 15

// A wide mask has aligned rows, and keys for whole stages.
enum { NO_MASK, WIDE_MASK, ANY_MASK };

// An item reads a run of a row at once.
#define MAX_RUN_EIGHTS 4
#define RUN_EIGHTS(type) (IS_FLOAT(type) ? 1 : MAX_RUN_EIGHTS)
#define KEY_RUN (8 * RUN_EIGHTS(SOURCE_TYPE))
#define VALUE_RUN (8 * RUN_EIGHTS(SECOND_TYPE))
#define HAS_QUANTIZED_CACHE (!IS_FLOAT(SOURCE_TYPE) || !IS_FLOAT(SECOND_TYPE))

// Returns a bound of the values before the gain. Floats need neither.
INLINE float load_halves(ConstBytes row, uint run, uint type, float gain, uint4 *eights) {
    if (type == TYPE_F16) {
        eights[0] = ((global const uint4 *)row)[run];
    } else if (type == TYPE_F8) {
        const float8 values = load8(row, 1, 8 * run, UINT_MAX, TYPE_F8, true);
        FOR_EACH(i, 4) eights[0][i] = pack_halves(values[2 * i], values[2 * i + 1]);
    } else {
        const SubBlock unit = cache_sub_block(row, run, type);
        FOR_EACH(i, 4) {
            const uint4 words = i < 2 ? unit.low : unit.high;
            const float scale = gain * (i < 2 ? unit.scale.x : unit.scale.y);
            const float offset = gain * (i < 2 ? unit.offset.x : unit.offset.y);
            eights[i] = (uint4)(scale_bytes(i % 2 ? words.z : words.x, scale, offset),
                                scale_bytes(i % 2 ? words.w : words.y, scale, offset));
        }
        return sub_block_bound(unit.scale, unit.offset);
    }
    return 0;
}

// A quantized cache may hold more than F16 can. Its gain is 1 until a key overflows, and from then on suits the largest
// that did. Keys that none of the group's queries sees do not count, nor those that no gain would make finite.
INLINE float raised_peak(float peak, float bound, local const uchar *seen, uint key) {
    const bool is_seen = seen[key / 8] >> key % 8 & 1;
    return fmax(peak, is_seen && bound < INFINITY ? bound : 0);
}

INLINE void report_overflow(local uint *largest, float peak, float gain) {
    if (peak * gain > F16_MAX) atomic_max(largest, as_uint(peak));
}

INLINE float gain_after(uint largest, uint type) { return !IS_FLOAT(type) && largest ? f16_gain(as_float(largest)) : 1; }

// The group's items share `count` pieces, of which the last may be done twice. Each has as many loads in flight as the
// registers of the scores can hold.
#define AT_ONCE(count, run) CONST_MIN(((count) + GROUP_SIZE - 1) / GROUP_SIZE, (COLUMNS + (run) - 1) / (run))
#define FOR_EACH_OF_GROUP(count, run)                                                                                  \
    NO_UNROLL for (uint batch = 0; batch < (count); batch += AT_ONCE(count, run) * GROUP_SIZE)                         \
        FOR_EACH(turn, AT_ONCE(count, run))
#define PIECE(count, run)                                                                                              \
    ((count) % (AT_ONCE(count, run) * GROUP_SIZE) ? min(batch + turn * GROUP_SIZE + LOCAL_ID, (count) - 1)                 \
                                                  : batch + turn * GROUP_SIZE + LOCAL_ID)

// Where eight values of a key lie. The keys take the order that leaves each lane with the scores of consecutive ones.
INLINE uint key_place(uint key, uint eight) {
    const uint tile = key / 16 * 2 + key / PART % 2, column = key % 16 / (2 * PART) * PART + key % PART;
    return (tile * KEY_TILES + eight / 2) * TILE_PITCH + 2 * column + eight % 2;
}

INLINE void stage_keys(local uint4 *tiles, Cache k, uint start, uint end, local const uchar *seen, float gain,
                       local uint *largest) {
    const uint runs = KEY_TILES * 16 / KEY_RUN;
    float peak = 0;
    FOR_EACH_OF_GROUP(COLUMNS * runs, KEY_RUN) {
        const uint i = PIECE(COLUMNS * runs, KEY_RUN), key = i / runs, run = i % runs;
        const ConstBytes row = cache_row(k, min(start + key, end - 1));
        uint4 eights[MAX_RUN_EIGHTS];
        peak = raised_peak(peak, load_halves(row, min(run, KEY_SIZE / KEY_RUN - 1), SOURCE_TYPE, gain, eights), seen, key);
        FOR_EACH(n, RUN_EIGHTS(SOURCE_TYPE)) {
            const uint eight = run * RUN_EIGHTS(SOURCE_TYPE) + n;
            tiles[key_place(key, eight)] = KEY_SIZE % 16 && eight == KEY_SIZE / 8 ? 0 : eights[n];
        }
    }
    if (!IS_FLOAT(SOURCE_TYPE)) report_overflow(largest, peak, gain);
}

// Transposes V.
INLINE void stage_values(local uint4 *tiles, Cache v, uint start, uint end, uint first_value, local const uchar *seen,
                         float gain, local uint *largest) {
    const uint runs = ROWS / VALUE_RUN;
    float peak = 0;
    FOR_EACH_OF_GROUP(COLUMNS / 2 * runs, VALUE_RUN) {
        const uint i = PIECE(COLUMNS / 2 * runs, VALUE_RUN), run = i / 8 % runs, sixteen = i / 8 / runs, key = 16 * sixteen + i % 8 * 2;
        const uint source = min(first_value / VALUE_RUN + run, VALUE_SIZE / VALUE_RUN - 1);
        uint4 even[MAX_RUN_EIGHTS], odd[MAX_RUN_EIGHTS];
        const float even_bound = load_halves(cache_row(v, min(start + key, end - 1)), source, SECOND_TYPE, gain, even);
        const float odd_bound = load_halves(cache_row(v, min(start + key + 1, end - 1)), source, SECOND_TYPE, gain, odd);
        peak = raised_peak(raised_peak(peak, even_bound, seen, key), odd_bound, seen, key + 1);
        FOR_EACH(n, RUN_EIGHTS(SECOND_TYPE)) FOR_EACH(word, 4) {
            local uint *to = (local uint *)(tiles + (sixteen * VALUE_TILES + run * RUN_EIGHTS(SECOND_TYPE) + n) * TILE_PITCH) + i % 8;
            to[16 * word] = even[n][word] & 0xffff | odd[n][word] << 16;
            to[16 * word + 8] = even[n][word] >> 16 | odd[n][word] & 0xffff0000;
        }
    }
    if (!IS_FLOAT(SECOND_TYPE)) report_overflow(largest, peak, gain);
}

// A hidden key has a weight of zero, but zero times infinity is NaN. So a value that is not finite becomes zero, and
// its key becomes NaN instead: the mask replaces that score for just those queries that must not see it.
INLINE void move_infinities_to_keys(local uint4 *value_tiles, local uint4 *key_tiles) {
    NO_UNROLL for (uint i = LOCAL_ID; i < COLUMNS / 16 * VALUE_TILES * TILE_VECTORS; i += GROUP_SIZE) {
        const uint tile = i / TILE_VECTORS;
        local uint4 *eight = value_tiles + tile * TILE_PITCH + i % TILE_VECTORS;
        // Only an exponent of all ones carries into the sign.
        const uint4 carries = (*eight & 0x7c007c00u) + 0x04000400u;
        if (!((carries.x | carries.y | carries.z | carries.w) & 0x80008000u)) continue;
        NO_UNROLL for (uint n = 0; n < 8; n++) {
            local ushort *value = (local ushort *)eight + n;
            if ((*value & 0x7c00) != 0x7c00) continue;
            *value = 0;
            *(local uint *)(key_tiles + key_place(tile / VALUE_TILES * 16 + i % 2 * 8 + n, 0)) = HALF_NAN;
        }
    }
}

INLINE void fetch_rows_early(Cache rows, uint bytes, uint start, uint end) {
    const uint lines = (bytes + 63) / 64;
    NO_UNROLL for (uint i = LOCAL_ID; i < COLUMNS * lines; i += GROUP_SIZE) prefetch_line(cache_row(rows, min(start + i / lines, end - 1)) + i % lines * 64);
}

// The mask's bits for the four keys from `key + later` on. Those from `end` on are hidden.
INLINE uint2 four_of_mask(ConstBytes row, uint key, uint later, uint end) {
    global const ushort *bits = (global const ushort *)row + key + later;
    if (MODE == WIDE_MASK) return *(global const uint2 *)bits;
    uint each[4];
    FOR_EACH(i, 4) each[i] = (int)(later + i) >= (int)(end - key) ? HIDDEN : MODE == ANY_MASK ? bits[i] : 0;
    return (uint2)(each[0] | each[1] << 16, each[2] | each[3] << 16);
}

INLINE uint nonzero_halves(uint4 words) {
    uint bits = 0;
    FOR_EACH(i, 8) bits |= (words[i / 2] >> i % 2 * 16 & 0xffff ? 1 : 0) << i;
    return bits;
}

INLINE bool any_in_stage(local const uint *window, uint first) {
    if (COLUMNS == 16) return window[first / 32] >> first % 32 & 0xffff;
    return window[first / 32] | window[first / 32 + COLUMNS / 32 - 1];
}

// Registers cannot hold the queries beside their sums, so each lane keeps its fragments of them in `queries`.
KERNEL matrix_attention(ATTENTION_PARAMETERS, global uint4 *queries) {
    local uint4 key_tiles[LOCAL_TILES * TILE_PITCH];
    local uint4 *value_tiles = key_tiles + COLUMNS / 8 * KEY_TILES * TILE_PITCH;
    // For each key of a window: whether any of the group's queries sees it, and whether any has a bias for it.
    local uint seen[MAX_GROUP_SIZE / 4], biased[MAX_GROUP_SIZE / 4];
    // Of K and of V: the largest bound that has overflowed, as the bits of a float.
    local uint largest[2];
    if (LOCAL_ID < 2) largest[LOCAL_ID] = 0;
    float key_gain = 1, value_gain = 1;

    const uint slices = (VALUE_SIZE + ROWS - 1) / ROWS, across = origin.x + (uint)get_group_id(0);
    const uint first_value = across % slices * ROWS, first_query = across / slices * GROUP_QUERIES;
    const uint split = get_group_id(1), matrix = origin.y + (uint)get_group_id(2);
    const uint sequence = matrix / heads.x, kv_head = matrix - sequence * heads.x, last_query = size.x * size.w - 1;
    const uint own_query = first_query + sub_group_id() * TILE_ROWS, end = min((split + 1) * size.z, size.y);
    const Cache k_cache = CACHE_OF(k, kv_head, sequence), v_cache = CACHE_OF(v, kv_head, sequence);
    const ulong sequence_mask = sequence % heads.w * mask_strides.w;

    const uint group = (get_group_id(2) * get_num_groups(1) + split) * get_num_groups(0) + get_group_id(0);
    queries += (group * (GROUP_SIZE / SUB_GROUP) + sub_group_id()) * KEY_TILES * FRAGMENT_VECTORS * SUB_GROUP;
    ulong mask_rows[LANE_ROWS];
    float factors[LANE_ROWS], slopes[LANE_ROWS], bases[LANE_ROWS], totals[LANE_ROWS];
    FOR_EACH(r, LANE_ROWS) {
        const uint query = min(own_query + lane_row(r), last_query), token = query / size.w;
        const uint head = kv_head * size.w + query - token * size.w;
        global const float *own = (global const float *)(q + row_offset((uint4)(0, token, head, sequence), q_strides));
        float4 peaks = 0;
#pragma unroll 4
        for (uint four = LANE_PART; four < KEY_SIZE / 4; four += ROW_LANES) peaks = fmax(peaks, fabs(vload4(four, own)));
        const float gain = f16_gain(row_max(fmax(fmax(peaks.x, peaks.y), fmax(peaks.z, peaks.w))));
        #pragma unroll 2
        for (uint tile = 0; tile < KEY_TILES; tile++) FOR_EACH(i, PART / 2) {
            const uint four = 4 * tile + LANE_PART * PART / 2 + i;
            const float4 values = KEY_SIZE % 16 && four >= KEY_SIZE / 4 ? 0 : vload4(four, own) * gain;
            const uint word = r * PART + 2 * i;
            ((global uint2 *)(queries + (tile * FRAGMENT_VECTORS + word / 4) * SUB_GROUP + LANE))[word % 4 / 2] =
                (uint2)(pack_halves(values.x, values.y), pack_halves(values.z, values.w));
        }
        factors[r] = scoring.x * inverse_power(gain) * (HAS_SECOND ? 1 : M_LOG2E_F);
        slopes[r] = alibi_slope(alibi.x, alibi.y, head) * M_LOG2E_F;
        mask_rows[r] = sequence_mask + token * mask_strides.y + head % heads.z * mask_strides.z;
        bases[r] = -FLT_MAX;
        totals[r] = 0;
    }
    Sums sums[MAX_VALUE_TILES];
    FOR_EACH(tile, VALUE_TILES) sums[tile] = 0;

    NO_UNROLL for (uint start = split * size.z; start < end; start += COLUMNS) {
        const uint in_window = (start - split * size.z) % WINDOW;
        if (in_window == 0) {
            uint4 any_seen = 0, any_bias = 0;
            const uint first_token = first_query / size.w, key = min(start + 8 * LOCAL_ID, (end - 1) / COLUMNS * COLUMNS + COLUMNS - 8);
            const uint last_token = MODE != NO_MASK ? min(first_query + GROUP_QUERIES - 1, last_query) / size.w : first_token;
            NO_UNROLL for (uint head = 0; head < min(heads.z, size.w); head++) {
                const ulong rows = sequence_mask + (kv_head * size.w + head) % heads.z * mask_strides.z;
                NO_UNROLL for (uint token = first_token; token <= last_token; token += COLUMNS / 16) FOR_EACH(i, COLUMNS / 16) {
                    const ulong row = rows + min(token + i, last_token) * mask_strides.y;
                    const uint4 bits = (uint4)(four_of_mask(mask + row, key, 0, end), four_of_mask(mask + row, key, 4, end));
                    any_seen |= bits ^ (HIDDEN << 16 | HIDDEN);
                    any_bias |= bits;
                }
            }
            barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
            ((local uchar *)seen)[LOCAL_ID] = nonzero_halves(any_seen);
            ((local uchar *)biased)[LOCAL_ID] = nonzero_halves(any_bias);
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        if (!any_in_stage(seen, in_window)) continue;
        const bool has_bias = any_in_stage(biased, in_window);
        local const uchar *seen_keys = (local const uchar *)seen + in_window / 8;
        stage_keys(key_tiles, k_cache, start, end, seen_keys, key_gain, largest);
        stage_values(value_tiles, v_cache, start, end, first_value, seen_keys, value_gain, largest + 1);
        fetch_rows_early(k_cache, cache_bytes(KEY_SIZE, SOURCE_TYPE), start + COLUMNS, end);
        fetch_rows_early(v_cache, cache_bytes(VALUE_SIZE, SECOND_TYPE), start + COLUMNS, end);
        barrier(CLK_LOCAL_MEM_FENCE);

        const float new_key_gain = gain_after(largest[0], SOURCE_TYPE), new_value_gain = gain_after(largest[1], SECOND_TYPE);
        if (HAS_QUANTIZED_CACHE && (new_key_gain != key_gain || new_value_gain != value_gain)) {
            // These keys have overflowed, and are staged again.
            FOR_EACH(r, LANE_ROWS) factors[r] *= key_gain * inverse_power(new_key_gain);
            FOR_EACH(tile, VALUE_TILES) sums[tile] *= new_value_gain * inverse_power(value_gain);
            key_gain = new_key_gain;
            value_gain = new_value_gain;
            start -= COLUMNS;
            continue;
        }
        if (has_bias) {
            move_infinities_to_keys(value_tiles, key_tiles);
            barrier(CLK_LOCAL_MEM_FENCE);
        }

        Sums scores[MAX_SCORE_TILES];
        FOR_EACH(s, COLUMNS / 8) scores[s] = 0;
        FOR_EACH(tile, KEY_TILES) {
            Fragment own;
            FOR_EACH(vector, FRAGMENT_VECTORS) {
                const uint4 words = queries[(tile * FRAGMENT_VECTORS + vector) * SUB_GROUP + LANE];
                FOR_EACH(i, 4) own[4 * vector + i] = words[i];
            }
            FOR_EACH(s, COLUMNS / 8)
            scores[s] = multiply_add(own, load_tile(key_tiles + (s * KEY_TILES + tile) * TILE_PITCH), scores[s], false);
        }
        FOR_EACH(s, COLUMNS / 8) FOR_EACH(i, LANE_ROWS * PART) {
            scores[s][i] *= factors[i / PART];
            if (HAS_SECOND) scores[s][i] = scoring.y * M_LOG2E_F * tanh(scores[s][i]);
        }
        if (has_bias) FOR_EACH(r, LANE_ROWS) FOR_EACH(four, COLUMNS / ROW_LANES / 4) {
            const uint key = start + LANE_PART * 2 * PART, later = four / (PART / 2) * 16 + four % (PART / 2) * 4;
            const float4 biases = from_16_bits4(four_of_mask(mask + mask_rows[r], key, later, end), TYPE_F16);
            FOR_EACH(i, 4) {
                const uint s = (4 * four + i) / PART, place = r * PART + (4 * four + i) % PART;
                scores[s][place] = biases[i] == -INFINITY ? -INFINITY : fma(slopes[r], biases[i], scores[s][place]);
            }
        }

        float new_bases[LANE_ROWS];
        bool has_risen = false;
        FOR_EACH(r, LANE_ROWS) {
            float peak = -INFINITY;
            FOR_EACH(s, COLUMNS / 8) FOR_EACH(i, PART) peak = fmax(peak, scores[s][r * PART + i]);
            peak = row_max(peak);
            new_bases[r] = peak - bases[r] > HIGHEST_PEAK ? peak - NEW_PEAK : bases[r];
            has_risen |= new_bases[r] != bases[r];
        }
        if (any_in_sub_group(has_risen)) FOR_EACH(r, LANE_ROWS) {
            const float decay = native_exp2(bases[r] - new_bases[r]);
            FOR_EACH(tile, VALUE_TILES) FOR_EACH(i, PART) sums[tile][r * PART + i] *= decay;
            totals[r] *= decay;
            bases[r] = new_bases[r];
        }

        FOR_EACH(sixteen, COLUMNS / 16) {
            Fragment weights;
            FOR_EACH(r, LANE_ROWS) FOR_EACH(pair, PART) {
                const uint s = 2 * sixteen + 2 * pair / PART, place = r * PART + 2 * pair % PART;
                const float low = native_exp2(scores[s][place] - bases[r]);
                const float high = native_exp2(scores[s][place + 1] - bases[r]);
                totals[r] += low + high;
                weights[r * PART + pair] = pack_halves(low, high);
            }
            FOR_EACH(tile, VALUE_TILES) {
                const Tile values = load_tile(value_tiles + (sixteen * VALUE_TILES + tile) * TILE_PITCH);
                sums[tile] = multiply_add(weights, values, sums[tile], false);
            }
        }
    }

    FOR_EACH(r, LANE_ROWS) {
        const float total_of_keys = row_sum(totals[r]);
        const uint query = own_query + lane_row(r), token = query / size.w;
        if (query > last_query) continue;
        // The sink joins last. As a first base it would push the weights of much lower scores out of F16's range.
        const uint head = kv_head * size.w + query - token * size.w;
        const float sink = sinks && split == 0 ? fmin(sinks[head] * M_LOG2E_F, FLT_MAX) : -INFINITY;
        const float base = fmax(bases[r], sink), decay = exp2(bases[r] - base);
        const float total = total_of_keys * decay + exp2(sink - base);
        const float inverse = decay * inverse_power(value_gain) / total;
        const ulong head_row = (((ulong)sequence * size.x + token) * heads.x + kv_head) * size.w + query - token * size.w;
        const ulong row = head_row * get_num_groups(1) + split;
        global float *own = result + row * VALUE_SIZE + first_value + LANE_PART * PART;
        FOR_EACH(tile, VALUE_TILES) if (VALUE_SIZE % ROWS == 0 || first_value + 8 * tile < VALUE_SIZE) {
            FOR_EACH(i, PART) own[8 * tile + i] = total == 0 ? 0 : sums[tile][r * PART + i] * inverse;
        }
        if (split_weights && first_value == 0 && LANE_PART == 0) split_weights[row] = base * M_LN2_F + log(total);
    }
}
