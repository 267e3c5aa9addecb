// The second step of GATED_DELTA_NET in prefill, which carries the state from chunk to chunk.
//
// A team of neighbouring lanes keeps TEAM_ROWS rows of a head's state in registers, and each lane some columns of all
// of them. A lane's slot `r` has the row `r ^ OWN_ROW`. So in summing over the team, every lane gives away the same
// slots and keeps the same, and is left with the sum for its own row.
#include "recurrent/chunk_coefficients.h"
#ifndef NVIDIA
#include "common/intel/inline_visa.h"
#endif

EXPORT(TEAM_LANES, 16);
EXPORT(TEAM_ROWS, 4);
EXPORT(MAX_LANE_VECTORS, 2);

#define PREFETCH_CHUNKS 3
#define LANE_VECTORS (KEY_SIZE / 64)
#define TEAM_LANE (LOCAL_ID % TEAM_LANES)
#define OWN_ROW (TEAM_LANE % TEAM_ROWS)
// The token of each chunk whose output this lane finishes.
#define OWN_TOKEN (TEAM_LANE / TEAM_ROWS)

typedef float4 Columns[MAX_LANE_VECTORS];

INLINE uint own_column(uint vector, uint component) { return 64 * vector + place_in_64(component); }

INLINE void load_columns(float4 *columns, ConstBytes row) {
    FOR_EACH(i, LANE_VECTORS) columns[i] = load_64_floats((global const float *)row + 64 * i);
}

// One head of one sequence.
typedef struct {
    ConstBytes q, k, v;
    uint q_stride, k_stride, v_stride; // from token to token
    global const Coefficients *coefficients;
    uint own_row, n_packed_tokens;
} Inputs;

INLINE void load_queries(Columns *queries, Inputs inputs, uint index) {
    const Tokens tokens = tokens_of(index, CHUNK_TOKENS, inputs.n_packed_tokens);
    FOR_EACH(t, CHUNK_TOKENS) load_columns(queries[t], inputs.q + token_in(tokens, t) * inputs.q_stride);
}

// All else that a chunk needs.
typedef struct {
    Columns k[CHUNK_TOKENS];
    UpdateCoefficients update;
    // Of OWN_TOKEN.
    TokenCoefficients own;
    float v;
} Chunk;

INLINE void load_chunk(Chunk *chunk, Inputs inputs, uint index) {
    const Tokens tokens = tokens_of(index, CHUNK_TOKENS, inputs.n_packed_tokens);
    FOR_EACH(t, CHUNK_TOKENS) load_columns(chunk->k[t], inputs.k + token_in(tokens, t) * inputs.k_stride);
    chunk->v = *(global const float *)(inputs.v + (token_in(tokens, OWN_TOKEN) * inputs.v_stride + 4 * inputs.own_row));
    chunk->update = inputs.coefficients[index].update;
    chunk->own = inputs.coefficients[index].tokens[OWN_TOKEN];
}

// An item's part in prefetching a chunk: one cache line of one token's k, q, v or coefficients.
typedef struct {
    ConstBytes line;
    uint stride;
} Prefetch;

INLINE Prefetch own_prefetch(Inputs inputs) {
    const uint input = LOCAL_ID / 32, offset = min(LOCAL_ID / CHUNK_TOKENS % 8 * 64, KEY_SIZE * 4 - 4);
    if (input == 0) return (Prefetch){inputs.k + offset, inputs.k_stride};
    if (input == 1) return (Prefetch){inputs.q + offset, inputs.q_stride};
    if (input == 2) return (Prefetch){inputs.v + inputs.own_row / 32 * 128 + offset % 128, inputs.v_stride};
    return (Prefetch){(ConstBytes)inputs.coefficients, COEFFICIENT_BYTES / CHUNK_TOKENS};
}

// The product of the lane's own row with a vector, over the columns of the TEAM_ROWS lanes that share its OWN_TOKEN.
INLINE float partial_dot(Columns *state, const float4 *vector) {
    float sums[TEAM_ROWS] = {0};
    FOR_EACH(r, TEAM_ROWS)
        FOR_EACH(i, LANE_VECTORS) sums[r] = add_dot4(state[r][i], vector[i], sums[r]);
    return sums[0] + shuffle_xor(sums[2], 2) + shuffle_xor(sums[1] + shuffle_xor(sums[3], 2), 1);
}

// The product of the lane's own row with the vector of OWN_TOKEN.
INLINE float dot_of_own_token(Columns *state, Columns *vectors) {
    float4 partial;
    FOR_EACH(t, CHUNK_TOKENS) partial[t] = partial_dot(state, vectors[t]);
    const bool is_late = OWN_TOKEN & 2, is_odd = OWN_TOKEN & 1;
    const float2 kept = is_late ? partial.hi : partial.lo, given = is_late ? partial.lo : partial.hi;
    const float2 pair = kept + (float2)(shuffle_xor(given.x, 2 * TEAM_ROWS), shuffle_xor(given.y, 2 * TEAM_ROWS));
    return (is_odd ? pair.y : pair.x) + shuffle_xor(is_odd ? pair.x : pair.y, TEAM_ROWS);
}

// Gives the updates of OWN_ROW.
INLINE float4 update_state(Columns *state, const Chunk *chunk) {
    float4 updates;
    FOR_EACH(t, CHUNK_TOKENS) {
        const float from_value = t == OWN_TOKEN ? chunk->own.of_value * chunk->v : 0;
        updates[t] = from_value + chunk->update.of_state[t] * partial_dot(state, chunk->k[t]);
        updates[t] += shuffle_xor(updates[t], TEAM_ROWS);
        updates[t] += shuffle_xor(updates[t], 2 * TEAM_ROWS);
        FOR_EACH(j, CHUNK_TOKENS) {
            if (j < t) updates[t] += chunk->update.of_update[t - 1][j] * updates[j];
        }
    }

    FOR_EACH(r, TEAM_ROWS)
        FOR_EACH(i, LANE_VECTORS) state[r][i] *= chunk->update.state_kept;
    FOR_EACH(t, CHUNK_TOKENS) {
        const float own = chunk->update.update_kept[t] * updates[t], neighbours = shuffle_xor(own, 1);
        const float of_slots[TEAM_ROWS] = {own, neighbours, shuffle_xor(own, 2), shuffle_xor(neighbours, 2)};
        FOR_EACH(r, TEAM_ROWS)
            FOR_EACH(i, LANE_VECTORS) state[r][i] += chunk->k[t][i] * of_slots[r];
    }
    return updates;
}

// The inputs are indexed by (element, head, token, sequence).
KERNEL delta_net_chunks(SRC(q), SRC(k), SRC(v), QK_BROADCAST,
                        ConstBytes restrict coefficients, // from `delta_net_coefficients`
                        INPLACE_SRC(states), STATE_CHOICE, global float *dst, SNAPSHOTS, CHUNKS, uint n_tokens,
                        Extent groups) { // (the groups that share a head, the heads, 1, the sequences)
    const uint4 group = unravel(get_group_id(0), groups);
    const uint head = group.y, sequence = group.w, n_heads = sizes_of(groups).y;
    const uint own_row = (group.x * GROUP_SIZE + LOCAL_ID) / TEAM_LANES * TEAM_ROWS + OWN_ROW;
    const Inputs inputs = {.q = q + row_offset((uint4)(0, head % n_q_heads, 0, sequence / sequences_per_q), q_strides),
                           .k = k + row_offset((uint4)(0, head % n_k_heads, 0, sequence / sequences_per_k), k_strides),
                           .v = v + row_offset((uint4)(0, head, 0, sequence), v_strides),
                           .q_stride = q_strides.z,
                           .k_stride = k_strides.z,
                           .v_stride = v_strides.z,
                           .coefficients =
                               (global const Coefficients *)coefficients + (sequence * n_heads + head) * n_chunks,
                           .own_row = own_row,
                           .n_packed_tokens = n_packed_tokens};
    dst += ((ulong)sequence * n_tokens * n_heads + head) * KEY_SIZE;
    snapshots += snapshots_offset + row_offset((uint4)(0, 0, head, sequence), snapshots_strides);

    Columns state[TEAM_ROWS];
    global const float *initial = (global const float *)(INITIAL_STATE(sequence) + head * states_strides.z);
    FOR_EACH(r, TEAM_ROWS) {
        global const float *row = initial + (own_row ^ r) * KEY_SIZE;
        FOR_EACH(i, LANE_VECTORS)
            FOR_EACH(c, 4) state[r][i][c] = row[own_column(i, c)];
    }

    const Prefetch ahead = own_prefetch(inputs);
    // The outer loop has a turn for each snapshot, which keeps their addresses out of the inner one's registers.
    for (uint index = 0, age = snapshots_count; age-- > 0;) {
        NO_UNROLL for (; index < n_chunks - age; index++) {
            Columns queries[CHUNK_TOKENS];
            load_queries(queries, inputs, index);
            const uint later = (index + PREFETCH_CHUNKS) * CHUNK_TOKENS + LOCAL_ID % CHUNK_TOKENS;
            prefetch_line(ahead.line + min(later, n_packed_tokens - 1) * ahead.stride);
            // Intel's compiler would move each load to its use, and wait there.
            keep_order();
            const float from_state = dot_of_own_token(state, queries);

            keep_order();
            Chunk chunk;
            load_chunk(&chunk, inputs, index);
            keep_order();
            const float4 updates = update_state(state, &chunk);

            // A repeated token gives the same output again, which spares the store a branch.
            const uint token = token_in(tokens_of(index, CHUNK_TOKENS, n_packed_tokens), OWN_TOKEN);
            dst[token * (n_heads * KEY_SIZE) + own_row] =
                add_dot4(chunk.own.output_of_update, updates, chunk.own.output_of_state * from_state);
        }
        // This is `own_row`. If the compiler knew, it would keep all the addresses in registers.
        const uint stored_row = own_row + (age >> 31);
        FOR_EACH(r, TEAM_ROWS) {
            global float *row = (global float *)(snapshots + age * snapshots_step) + (stored_row ^ r) * KEY_SIZE;
            FOR_EACH(i, LANE_VECTORS)
                FOR_EACH(c, 4) row[own_column(i, c)] = state[r][i][c];
        }
    }
}
