// GATED_DELTA_NET, SSM_SCAN, GATED_LINEAR_ATTN, RWKV_WKV6 and RWKV_WKV7: the layers that carry a matrix of state for
// each head from token to token. In all of them the rows of that matrix are independent. A row `s` of KEY_SIZE values
// takes in one value `v` of each token, and gives one output `y`:
//
//   GATED_DELTA_NET     s = s exp(decay);  s += k rate (v - s . k)               y = s . q
//   SSM_SCAN            s = s exp(decay dt) + k dt v,  with dt = softplus(rate)  y = s . q
//   GATED_LINEAR_ATTN   s = s decay + k v                                        y = s . q
//   RWKV_WKV6           the same, but y comes first                              y = (s + probe k v) . q
//   RWKV_WKV7           s = s decay + k v + refill (s . probe)                   y = s . q
//
// A group keeps GROUP_ROWS rows of one head in its registers. It is divided into teams of neighbouring lanes. A team
// has one or two rows, and each of its lanes has LANE_VECTORS `float4`s of each. Tokens must be taken one after the
// other, so the inputs of TILE_TOKENS tokens at a time are first staged in SLM, and no token waits for global memory.
// Most prompts of a GATED_DELTA_NET go to `delta_net_chunks` instead.
#include "common/vec4.h"
#include "norm/kinds.h"
#include "recurrent/gates.h"
#include "recurrent/states.h"

typedef enum { RULE_DELTA_NET, RULE_SSM_SCAN, RULE_GATED_LINEAR, RULE_RWKV6, RULE_RWKV7 } RecurrenceRule;

CONSTANT(RecurrenceRule, RULE);
// Whether the decay has a value for each column of the state, or one for the whole row.
CONSTANT(Bool, HAS_DECAY_VECTOR);
// Of q, k, the probe, the refill and a decay vector.
CONSTANT(Bool, INPUTS_VECTORIZED);
// Of the initial states and the snapshots.
CONSTANT(Bool, STATES_VECTORIZED);
CONSTANT(uint, KEY_SIZE);
CONSTANT(uint, LANE_VECTORS);
CONSTANT(uint, GROUP_ROWS);
CONSTANT(uint, TILE_TOKENS);
// Whether q and k are first normalized, and then multiplied by a factor.
CONSTANT(Bool, NORMALIZES_QK);
CONSTANT(NormKind, QK_NORM_KIND);

EXPORT(MAX_LANE_VECTORS, 4);
EXPORT(MAX_TEAM_LANES, 16);
// Two rows share what they read from SLM, but longer ones would not fit the registers of Intel's older chips.
EXPORT(MAX_LANE_VECTORS_FOR_TWO_ROWS, 2);
// The room in SLM for a tile: in `float4`s of the inputs below, and in pairs of a token and a row.
EXPORT(SLM_VECTORS, 1024);
EXPORT(SLM_ROW_INPUTS, 512);

#define TEAM_ROWS (LANE_VECTORS > MAX_LANE_VECTORS_FOR_TWO_ROWS ? 1 : 2)
#define LAST_ROW (TEAM_ROWS - 1)
#define TEAM_LANES (TEAM_ROWS * GROUP_SIZE / GROUP_ROWS)
#define TEAM_LANE (LOCAL_ID % TEAM_LANES)
#define ROW_VECTORS (TEAM_LANES * LANE_VECTORS)
// A decay vector belongs to the row in SSM_SCAN (Mamba-1), and to the token in the other ops.
#define HAS_ROW_DECAY (HAS_DECAY_VECTOR && RULE == RULE_SSM_SCAN)
#define HAS_TOKEN_DECAY (HAS_DECAY_VECTOR && RULE != RULE_SSM_SCAN)

// The inputs that have KEY_SIZE values for each token, in their order in SLM.
enum { INPUT_Q, INPUT_K, INPUT_DECAY, INPUT_PROBE, INPUT_REFILL };

// The inputs that have one value for each token and row. SLM holds them as a `float4`, which one load brings.
typedef struct {
    float v;
    float decay_factor;
    float rate;
} RowInputs;

INLINE float4 pack_row_inputs(float v, float decay_factor, float rate) { return (float4)(v, decay_factor, rate, 0); }
INLINE RowInputs unpack_row_inputs(float4 packed) {
    return (RowInputs){.v = packed.x, .decay_factor = packed.y, .rate = packed.z};
}

// The column of the state at which this lane's `float4` number `vector` starts.
INLINE uint first_column(uint vector) { return 4 * (vector * TEAM_LANES + TEAM_LANE); }

// Copies a tile of one input to SLM. `at` is (0, the head, the tile's first token, the sequence).
INLINE void stage(local float4 *staged, uint input, ConstBytes src, Strides strides, uint4 at, uint n_tokens) {
    FOR_EACH(i, (TILE_TOKENS * ROW_VECTORS + GROUP_SIZE - 1) / GROUP_SIZE) {
        const uint n = i * GROUP_SIZE + LOCAL_ID, token = min(at.z + n / ROW_VECTORS, n_tokens - 1);
        const ConstBytes row = src + row_offset((uint4)(at.xy, token, at.w), strides);
        float4 values = load4(row, 4, n % ROW_VECTORS * 4, KEY_SIZE, TYPE_F32, INPUTS_VECTORIZED);
        if (input == INPUT_DECAY && RULE == RULE_DELTA_NET) values = exp(values);
        if (n < TILE_TOKENS * ROW_VECTORS) staged[input * TILE_TOKENS * ROW_VECTORS + n] = values;
    }
}

// Here and below, a `float2` has a component for each row of a team. A team with one row has it in both.
INLINE float2 add_dots(float4 first_row, float4 last_row, float4 vector, float2 sums) {
    return (float2)(add_dot4(first_row, vector, sums.x), add_dot4(last_row, vector, sums.y));
}

// Every lane gets the team's sums for both rows.
INLINE float2 team_sums(float2 sums) {
    UNROLL for (uint mask = 1; mask < MAX_TEAM_LANES; mask *= 2) {
        if (mask < TEAM_LANES) sums += (float2)(shuffle_xor(sums.x, mask), shuffle_xor(sums.y, mask));
    }
    return sums;
}

// Even lanes get the team's sum for its first row, and odd lanes that for its last. This takes half the shuffles.
INLINE float split_team_sum(float2 sums) {
    float sum = (LOCAL_ID & 1 ? sums.y : sums.x) + shuffle_xor(LOCAL_ID & 1 ? sums.x : sums.y, 1);
    UNROLL for (uint mask = 2; mask < MAX_TEAM_LANES; mask *= 2) {
        if (mask < TEAM_LANES) sum += shuffle_xor(sum, mask);
    }
    return sum;
}

// Normalizes the staged rows of q and k, which follow each other. A team takes a row. `eps` and `factors` are q's and
// then k's.
INLINE void normalize_qk(local float4 *staged, float2 eps, float2 factors) {
    const uint n_teams = GROUP_SIZE / TEAM_LANES;
    FOR_EACH(turn, (2 * TILE_TOKENS + n_teams - 1) / n_teams) {
        const uint row = turn * n_teams + LOCAL_ID / TEAM_LANES;
        local float4 *own = staged + row * ROW_VECTORS + TEAM_LANE;
        float4 values[MAX_LANE_VECTORS];
        float squares = 0;
        FOR_EACH(i, LANE_VECTORS) {
            values[i] = row < 2 * TILE_TOKENS ? own[i * TEAM_LANES] : 0;
            squares = add_dot4(values[i], values[i], squares);
        }
        const bool is_q = row < TILE_TOKENS;
        const float scale = norm_scale(QK_NORM_KIND, team_sums(squares).x, KEY_SIZE, is_q ? eps.x : eps.y);
        FOR_EACH(i, LANE_VECTORS) {
            if (row < 2 * TILE_TOKENS) own[i * TEAM_LANES] = values[i] * scale * (is_q ? factors.x : factors.y);
        }
    }
}

// The inputs are indexed by (element, head, token, sequence).
KERNEL recurrence(SRC(q), SRC(k), SRC(v), OPTIONAL_SRC(decay), OPTIONAL_SRC(rate), OPTIONAL_SRC(probe),
                  OPTIONAL_SRC(refill), INPLACE_SRC(states), STATE_CHOICE, global float *dst, SNAPSHOTS,
                  float scale, // of the outputs
                  uint n_rows, // of one head's state
                  uint n_tokens,
                  uint rows_per_rate, // in SSM_SCAN, the adjacent rows that share a rate and a decay
                  QK_BROADCAST,
                  Extent groups, // (the groups that share a head, the heads, 1, the sequences)
                  float2 qk_eps, float2 qk_factors, CHAINS) {
    DECLARE_CHAINS;
    local float4 staged[SLM_VECTORS], staged_rows[SLM_ROW_INPUTS];

    const uint4 group = unravel(get_group_id(0), groups);
    const uint head = group.y, sequence = group.w, n_heads = sizes_of(groups).y;
    const uint team_row = LOCAL_ID / TEAM_LANES * TEAM_ROWS, first_row = group.x * GROUP_ROWS + team_row;
    // The row whose inputs this item stages need not be one that it computes.
    const uint row_to_stage = min(group.x * GROUP_ROWS + LOCAL_ID % GROUP_ROWS, n_rows - 1);
    const uint rate_head = RULE == RULE_SSM_SCAN ? (head * n_rows + row_to_stage) / rows_per_rate : head;
    const uint q_head = head % n_q_heads, q_sequence = sequence / sequences_per_q;
    const uint k_head = head % n_k_heads, k_sequence = sequence / sequences_per_k;

    float4 state[2][MAX_LANE_VECTORS], row_decay[2][MAX_LANE_VECTORS];
    const ConstBytes initial = INITIAL_STATE(sequence);
    FOR_EACH(r, TEAM_ROWS) {
        FOR_EACH(i, LANE_VECTORS) {
            const uint row = min(first_row + r, n_rows - 1);
            const ConstBytes state_row = initial + row_offset((uint4)(0, row, head, 0), states_strides);
            state[r][i] = load4(state_row, states_strides.x, first_column(i), KEY_SIZE, TYPE_F32, STATES_VECTORIZED);
            if (HAS_ROW_DECAY) {
                const ConstBytes decay_row = decay + (head * n_rows + row) / rows_per_rate * decay_strides.y;
                row_decay[r][i] = load4(decay_row, 4, first_column(i), KEY_SIZE, TYPE_F32, INPUTS_VECTORIZED);
            }
        }
    }
    global float *outputs = dst + ((ulong)sequence * n_tokens * n_heads + head) * n_rows + first_row;
    const Bytes newest_snapshot =
        snapshots + snapshots_offset + row_offset((uint4)(0, first_row, head, sequence), snapshots_strides);

    for (uint first_token = 0; first_token < n_tokens; first_token += TILE_TOKENS) {
        const uint4 at = (uint4)(0, head, first_token, sequence);
        stage(staged, INPUT_Q, q, q_strides, (uint4)(0, q_head, first_token, q_sequence), n_tokens);
        stage(staged, INPUT_K, k, k_strides, (uint4)(0, k_head, first_token, k_sequence), n_tokens);
        if (HAS_TOKEN_DECAY) stage(staged, INPUT_DECAY, decay, decay_strides, at, n_tokens);
        if (RULE == RULE_RWKV6 || RULE == RULE_RWKV7) stage(staged, INPUT_PROBE, probe, probe_strides, at, n_tokens);
        if (RULE == RULE_RWKV7) stage(staged, INPUT_REFILL, refill, refill_strides, at, n_tokens);
        FOR_EACH(i, (TILE_TOKENS * GROUP_ROWS + GROUP_SIZE - 1) / GROUP_SIZE) {
            const uint n = i * GROUP_SIZE + LOCAL_ID, token = min(first_token + n / GROUP_ROWS, n_tokens - 1);
            const uint4 rate_at = (uint4)(0, rate_head, token, sequence);
            const bool has_rate = RULE == RULE_DELTA_NET || RULE == RULE_SSM_SCAN;
            float row_v = load_at(v, v_strides, (uint4)(row_to_stage, head, token, sequence));
            float row_rate = has_rate ? gate_at(rate, rate_strides, chains, CHAIN_OF_RATE, rate_at) : 1;
            if (RULE == RULE_SSM_SCAN) {
                row_rate = softplus(row_rate);
                row_v *= row_rate;
            }
            const float log_decay =
                HAS_DECAY_VECTOR ? 0 : gate_at(decay, decay_strides, chains, CHAIN_OF_DECAY, rate_at);
            const float decay_factor = exp(RULE == RULE_SSM_SCAN ? log_decay * row_rate : log_decay);
            staged_rows[n] = pack_row_inputs(row_v, decay_factor, row_rate);
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        if (NORMALIZES_QK) {
            normalize_qk(staged, qk_eps, qk_factors);
            barrier(CLK_LOCAL_MEM_FENCE);
        }

        NO_UNROLL for (uint t = 0; t < min(n_tokens - first_token, TILE_TOKENS); t++) {
// This lane's `float4` number `vector` of an input of token `t`.
#define STAGED(input, vector) staged[((input) * TILE_TOKENS + t) * ROW_VECTORS + (vector) * TEAM_LANES + TEAM_LANE]
            const RowInputs own[2] = {unpack_row_inputs(staged_rows[t * GROUP_ROWS + team_row]),
                                      unpack_row_inputs(staged_rows[t * GROUP_ROWS + team_row + LAST_ROW])};
            // `recalled` is what the update needs of the old state: s . k or s . probe.
            float2 value = (float2)(own[0].v, own[1].v), recalled = 0, output = 0;

            // Read the old state, and decay it.
            FOR_EACH(i, LANE_VECTORS) {
                if (RULE == RULE_RWKV7)
                    recalled = add_dots(state[0][i], state[LAST_ROW][i], STAGED(INPUT_PROBE, i), recalled);
                if (RULE == RULE_RWKV6) {
                    const float4 bonus = STAGED(INPUT_PROBE, i) * STAGED(INPUT_K, i);
                    output = add_dots(state[0][i] + bonus * value.x, state[LAST_ROW][i] + bonus * value.y,
                                      STAGED(INPUT_Q, i), output);
                }
                FOR_EACH(r, TEAM_ROWS) {
                    if (HAS_ROW_DECAY) state[r][i] *= exp(row_decay[r][i] * own[r].rate);
                    else state[r][i] *= HAS_TOKEN_DECAY ? STAGED(INPUT_DECAY, i) : (float4)own[r].decay_factor;
                }
                if (RULE == RULE_DELTA_NET)
                    recalled = add_dots(state[0][i], state[LAST_ROW][i], STAGED(INPUT_K, i), recalled);
            }
            if (RULE == RULE_DELTA_NET || RULE == RULE_RWKV7) recalled = team_sums(recalled);
            if (RULE == RULE_DELTA_NET) value = (value - recalled) * own[0].rate;

            // Add the token, and read the new state.
            FOR_EACH(i, LANE_VECTORS) {
                FOR_EACH(r, TEAM_ROWS) {
                    state[r][i] += STAGED(INPUT_K, i) * (r ? value.y : value.x);
                    if (RULE == RULE_RWKV7) state[r][i] += STAGED(INPUT_REFILL, i) * (r ? recalled.y : recalled.x);
                }
                if (RULE != RULE_RWKV6) output = add_dots(state[0][i], state[LAST_ROW][i], STAGED(INPUT_Q, i), output);
            }
            const float sum = split_team_sum(output);
            if (TEAM_LANE < TEAM_ROWS && first_row + TEAM_LANE < n_rows) outputs[TEAM_LANE] = sum * scale;
            outputs += n_heads * n_rows;

            const uint age = n_tokens - 1 - first_token - t;
            if (age < snapshots_count) {
                FOR_EACH(r, TEAM_ROWS) {
                    FOR_EACH(i, LANE_VECTORS) {
                        if (first_row + r < n_rows) {
                            const Bytes row = newest_snapshot + age * snapshots_step + r * snapshots_strides.y;
                            store4(row, snapshots_strides.x, first_column(i), KEY_SIZE, STATES_VECTORIZED, state[r][i]);
                        }
                    }
                }
            }
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
}
