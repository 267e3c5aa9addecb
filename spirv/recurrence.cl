// Layers that carry a matrix for each head from token to token. In all of them the rows of that state are independent:
// a row `s` of KEY_SIZE values takes in one value `v` of each token, and gives one output `y`.
//
//   DELTA_RULE    s = s exp(decay);  s += key rate (v - s . key)              y = s . query
//   STATE_SPACE   s = s exp(decay dt) + key dt v,  where dt = softplus(rate)  y = s . query
//   GATED_LINEAR  s = s decay + key v                                         y = s . query
//   RWKV6         the same, but y comes first                                 y = (s + probe key v) . query
//   RWKV7         s = s decay + key v + refill (s . probe)                    y = s . query
//
// A group keeps ROWS rows of one head in registers: a team of lanes has TEAM_ROWS, and a lane DEPTH fours of each. The
// inputs of COLUMNS tokens at a time are first brought to SLM, so that no step of the chain waits for global.
// With HAS_SECOND the decay has a value for each column. SOURCE_WIDE is for the vectors, SECOND_WIDE for the states.
#include "constants.h"
#include "common/vec4.h"
#include "elementwise/functions.h"

enum { DELTA_RULE, STATE_SPACE, GATED_LINEAR, RWKV6, RWKV7 };
// The vectors of a token, in their order in SLM.
enum { QUERY, KEY, DECAY, PROBE, REFILL };

#define STAGED_FOURS 1024
#define STAGED_ROWS 512

// Two rows share what they read from SLM, but long ones would not fit the registers of Intel's older chips.
#define TEAM_ROWS (DEPTH > 2 ? 1 : 2)
#define LAST (TEAM_ROWS - 1)
#define TEAM (TEAM_ROWS * GROUP_SIZE / ROWS)
#define VECTOR_FOURS (TEAM * DEPTH)
#define MEMBER (LOCAL_ID % TEAM)
#define FIRST_COLUMN(four) (4 * ((four) * TEAM + MEMBER))
// In Mamba-1 the decay belongs to the row, not to the token.
#define HAS_ROW_DECAY (HAS_SECOND && MODE == STATE_SPACE)
#define HAS_TOKEN_DECAY (HAS_SECOND && MODE != STATE_SPACE)

INLINE void stage(local float4 *staged, uint vector, ConstBytes source, Strides strides, uint4 at, uint tokens) {
    FOR_EACH(i, (COLUMNS * VECTOR_FOURS + GROUP_SIZE - 1) / GROUP_SIZE) {
        const uint n = i * GROUP_SIZE + LOCAL_ID, token = min(at.z + n / VECTOR_FOURS, tokens - 1);
        const ConstBytes row = source + row_offset((uint4)(at.xy, token, at.w), strides);
        float4 values = load4(row, 4, n % VECTOR_FOURS * 4, KEY_SIZE, TYPE_F32, SOURCE_WIDE);
        if (vector == DECAY && MODE == DELTA_RULE) values = exp(values);
        if (n < COLUMNS * VECTOR_FOURS) staged[vector * COLUMNS * VECTOR_FOURS + n] = values;
    }
}

INLINE float load_at(ConstBytes source, Strides strides, uint4 at) {
    return load_element(source + element_offset(at, strides), TYPE_F32);
}

INLINE float2 add_dots(float4 first, float4 second, float4 vector, float2 sums) {
    return (float2)(add_dot4(first, vector, sums.x), add_dot4(second, vector, sums.y));
}

// Even lanes get the team's sum of `x`, and odd ones that of `y`.
INLINE float split_team_sum(float2 sums) {
    float sum = (LOCAL_ID & 1 ? sums.y : sums.x) + shuffle_xor(LOCAL_ID & 1 ? sums.x : sums.y, 1);
    UNROLL for (uint mask = 2; mask < 16; mask *= 2) if (mask < TEAM) sum += shuffle_xor(sum, mask);
    return sum;
}

INLINE float2 team_sums(float2 sums) {
    UNROLL for (uint mask = 1; mask < 16; mask *= 2) {
        if (mask < TEAM) sums += (float2)(shuffle_xor(sums.x, mask), shuffle_xor(sums.y, mask));
    }
    return sums;
}

// Every input is indexed by (value, head, token, sequence), and the states by (column, row, head, sequence).
// sizes:     the rows of a head, the tokens, the rows that share a rate and a decay, and the states that `ids` may name
// sharing:   the heads of the query, and the sequences that share one of its; then the same for the key
// snapshots: how many of the last states are written, the newest to `newest` and each older one `older` bytes on
// grid:      (the groups that share a head, the heads, 1, the sequences)
KERNEL recurrence(ConstBytes restrict queries, Strides query_strides, ConstBytes restrict keys, Strides key_strides, ConstBytes restrict values,
                  Strides value_strides, ConstBytes restrict decays, Strides decay_strides, ConstBytes restrict rates, Strides rate_strides,
                  ConstBytes restrict probes, Strides probe_strides, ConstBytes restrict refills, Strides refill_strides, ConstBytes restrict states,
                  Strides state_strides, global const uint *restrict ids, Bytes result, ulong newest, long older,
                  Strides snapshot_strides, uint snapshots, float scale, uint4 sizes, uint4 sharing, Extent grid) {
    local float4 staged[STAGED_FOURS];
    // For each token and row: its value, its factor of decay, and its rate.
    local float4 scalars[STAGED_ROWS];

    const uint4 group = unravel(get_group_id(0), grid);
    const uint head = group.y, sequence = group.w, rows = sizes.x, tokens = sizes.y;
    const uint team_row = LOCAL_ID / TEAM * TEAM_ROWS, first_row = group.x * ROWS + team_row;
    const uint staged_row = min(group.x * ROWS + LOCAL_ID % ROWS, rows - 1);
    const uint rate_head = MODE == STATE_SPACE ? (head * rows + staged_row) / sizes.z : head;
    const uint4 sources = (uint4)(head % sharing.x, sequence / sharing.y, head % sharing.z, sequence / sharing.w);

    float4 state[2][4], row_decay[2][4];
    const uint origin = ids ? min(ids[sequence], sizes.w - 1) : sequence;
    FOR_EACH(r, TEAM_ROWS) FOR_EACH(i, DEPTH) {
        const uint row = min(first_row + r, rows - 1);
        const ConstBytes from = states + row_offset((uint4)(0, row, head, origin), state_strides);
        state[r][i] = load4(from, state_strides.x, FIRST_COLUMN(i), KEY_SIZE, TYPE_F32, SECOND_WIDE);
        if (HAS_ROW_DECAY) {
            const ConstBytes decay = decays + (head * rows + row) / sizes.z * decay_strides.y;
            row_decay[r][i] = load4(decay, 4, FIRST_COLUMN(i), KEY_SIZE, TYPE_F32, SOURCE_WIDE);
        }
    }
    global float *outputs = (global float *)result + ((ulong)sequence * tokens * grid.s1 + head) * rows + first_row;
    const Bytes snapshot = result + newest + row_offset((uint4)(0, first_row, head, sequence), snapshot_strides);

    for (uint start = 0; start < tokens; start += COLUMNS) {
        const uint4 at = (uint4)(0, head, start, sequence);
        stage(staged, QUERY, queries, query_strides, (uint4)(0, sources.x, start, sources.y), tokens);
        stage(staged, KEY, keys, key_strides, (uint4)(0, sources.z, start, sources.w), tokens);
        if (HAS_TOKEN_DECAY) stage(staged, DECAY, decays, decay_strides, at, tokens);
        if (MODE == RWKV6 || MODE == RWKV7) stage(staged, PROBE, probes, probe_strides, at, tokens);
        if (MODE == RWKV7) stage(staged, REFILL, refills, refill_strides, at, tokens);
        FOR_EACH(i, (COLUMNS * ROWS + GROUP_SIZE - 1) / GROUP_SIZE) {
            const uint n = i * GROUP_SIZE + LOCAL_ID, token = min(start + n / ROWS, tokens - 1);
            const uint4 place = (uint4)(0, rate_head, token, sequence);
            float value = load_at(values, value_strides, (uint4)(staged_row, head, token, sequence));
            float rate = MODE == DELTA_RULE || MODE == STATE_SPACE ? load_at(rates, rate_strides, place) : 1;
            if (MODE == STATE_SPACE) rate = softplus(rate), value *= rate;
            const float decay = HAS_SECOND ? 0 : load_at(decays, decay_strides, place);
            scalars[n] = (float4)(value, exp(MODE == STATE_SPACE ? decay * rate : decay), rate, 0);
        }
        barrier(CLK_LOCAL_MEM_FENCE);

        NO_UNROLL for (uint step = 0; step < min(tokens - start, COLUMNS); step++) {
#define STAGED(vector, four) staged[((vector) * COLUMNS + step) * VECTOR_FOURS + (four) * TEAM + MEMBER]
            const float4 own[2] = {scalars[step * ROWS + team_row], scalars[step * ROWS + team_row + LAST]};
            float2 value = (float2)(own[0].x, own[1].x), recalled = 0, output = 0;
            FOR_EACH(i, DEPTH) {
                if (MODE == RWKV7) recalled = add_dots(state[0][i], state[LAST][i], STAGED(PROBE, i), recalled);
                if (MODE == RWKV6) {
                    const float4 bonus = STAGED(PROBE, i) * STAGED(KEY, i);
                    output = add_dots(state[0][i] + bonus * value.x, state[LAST][i] + bonus * value.y, STAGED(QUERY, i), output);
                }
                FOR_EACH(r, TEAM_ROWS) {
                    if (HAS_ROW_DECAY) state[r][i] *= exp(row_decay[r][i] * own[r].z);
                    else state[r][i] *= HAS_TOKEN_DECAY ? STAGED(DECAY, i) : (float4)own[r].y;
                }
                if (MODE == DELTA_RULE) recalled = add_dots(state[0][i], state[LAST][i], STAGED(KEY, i), recalled);
            }
            if (MODE == DELTA_RULE || MODE == RWKV7) recalled = team_sums(recalled);
            if (MODE == DELTA_RULE) value = (value - recalled) * own[0].z;
            FOR_EACH(i, DEPTH) {
                FOR_EACH(r, TEAM_ROWS) {
                    state[r][i] += STAGED(KEY, i) * (r ? value.y : value.x);
                    if (MODE == RWKV7) state[r][i] += STAGED(REFILL, i) * (r ? recalled.y : recalled.x);
                }
                if (MODE != RWKV6) output = add_dots(state[0][i], state[LAST][i], STAGED(QUERY, i), output);
            }

            const float sum = split_team_sum(output);
            if (MEMBER < TEAM_ROWS && first_row + MEMBER < rows) outputs[MEMBER] = sum * scale;
            outputs += grid.s1 * rows;

            const uint age = tokens - 1 - start - step;
            if (age < snapshots) FOR_EACH(r, TEAM_ROWS) FOR_EACH(i, DEPTH) if (first_row + r < rows) {
                const Bytes row = snapshot + age * older + r * snapshot_strides.y;
                store4(row, snapshot_strides.x, FIRST_COLUMN(i), KEY_SIZE, SECOND_WIDE, state[r][i]);
            }
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
}
