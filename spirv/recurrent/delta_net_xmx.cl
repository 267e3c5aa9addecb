// The second step of GATED_DELTA_NET on the matrix units, which carries the state from chunk to chunk.
//
// A group has two sides of KEY_SIZE items. A sub-group keeps TILE_ROWS rows of a head's state in its sums, but only its
// side's half of the columns: whole rows would spill, and leave too few threads to hide the waits. The sides add up
// their products in SLM, and each reads v and writes the outputs for one tile of a chunk's tokens.
#include "recurrent/xmx_chunks.h"

// SLM has the squares of k, of q and of k transposed, then the two of the coefficients, and then so many `Sums` for
// each sub-group with rows. No constant offset in it may reach 32 KiB; docs/architecture.md says why.
EXPORT(TRADED_SUMS, 3);

// For a device with cores to spare. The group then has half as many rows, and further sub-groups for them, which leave
// the staging to the first ones.
CONSTANT(Bool, STAGES_APART);

#define ROW_TILES (SIDE_SUB_GROUPS / (STAGES_APART ? 2 : 1))
#define SIDE_SUB_GROUPS (KEY_SIZE / SUB_GROUP)
#define SIDE_SQUARES (KEY_SQUARES / 2)
#define SUMS_FLOATS (8 * TILE_ROWS)
#define PREFETCH_CHUNKS 2

// One head of one sequence.
typedef struct {
    // The first side stages k. The second stages q and the coefficients.
    ConstBytes staged, v;
    uint staged_stride, v_stride; // from token to token
    global const XmxCoefficients *coefficients;
    uint side, n_packed_tokens;
} Inputs;

// An item's share of a chunk.
typedef struct {
    float4 values[4], factors, coefficients[2];
} Share;

// Of the coefficients' two squares, an item stages this many fours of values.
#define OWN_QUADS (2 * 64 / KEY_SIZE)

INLINE void load_share(Share *share, Inputs inputs, uint chunk) {
    global const XmxCoefficients *own = inputs.coefficients + chunk;
    const Tokens tokens = tokens_of(chunk, XMX_CHUNK_TOKENS, inputs.n_packed_tokens);
    load_own_values(share->values, inputs.staged, inputs.staged_stride, tokens);
    share->factors = ((global const float4 *)own->factors[inputs.side])[TOKEN_QUAD];
    FOR_EACH(i, OWN_QUADS) share->coefficients[i] = ((global const float4 *)own->squares)[i * KEY_SIZE + STAGING_ID];
}

INLINE void prefetch_chunk(Inputs inputs, uint chunk) {
    const uint token = token_in(tokens_of(chunk, XMX_CHUNK_TOKENS, inputs.n_packed_tokens), LOCAL_ID % 16);
    prefetch_line(inputs.staged + (token * inputs.staged_stride + 64 * OWN_SQUARE));
    prefetch_line(inputs.side
                      ? inputs.v + (token * inputs.v_stride + 64 * OWN_SQUARE)
                      : (ConstBytes)(inputs.coefficients + chunk) + min(64 * LOCAL_ID, XMX_COEFFICIENT_BYTES - 4u));
}

INLINE void stage_transposed(local uint4 *squares, const float4 *keys) {
    local uint2 *own = quad_in(squares + OWN_SQUARE * SQUARE_VECTORS, 2 * VALUE_QUAD, TOKEN_QUAD);
    FOR_EACH(i, 4) store_quad(own + 4 * column_of_value(i), (float4)(keys[0][i], keys[1][i], keys[2][i], keys[3][i]));
}

INLINE void stage_coefficients(local uint4 *squares, const float4 *quads) {
    local uint2 *own = quad_in(squares + STAGING_ID / 64 * SQUARE_VECTORS, STAGING_ID / 4 % 16, STAGING_ID % 4);
    FOR_EACH(i, OWN_QUADS) store_quad(own + 2 * i * SQUARE_VECTORS, quads[i]);
}

INLINE SplitFragment fragment_of_sums(const Sums *sums) {
    SplitFragment rows;
    FOR_EACH(r, LANE_ROWS)
        FOR_EACH(word, PART) {
            const uint first = r * PART + word / 2 * 2;
            const uint2 parts = split_pair((float2)(sums[word % 2][first], sums[word % 2][first + 1]), false);
            rows.high[r * PART + word] = parts.x;
            rows.low[r * PART + word] = parts.y;
        }
    return rows;
}

// Of the state, a lane has neighbouring fours of columns in each square.
#define FOR_EACH_STATE_QUAD \
    FOR_EACH(r, LANE_ROWS) \
        FOR_EACH(square, SIDE_SQUARES) \
            FOR_EACH(quad, PART / 2)
#define STATE_QUAD(first) (first + lane_row(r) * (KEY_SIZE / 4) + 4 * square + LANE_PART * PART / 2 + quad)
#define STATE_VALUE(c) state[square][c / 2][r * PART + 2 * quad + c % 2]

// In bytes, for this lane's sum number `index` of a tile of tokens. In this form, the compiler sees that no token needs
// a multiplication of its own.
INLINE uint offset_of_sum(Tokens tokens, uint token_stride, uint first_row, uint tile, uint index) {
    const uint in_token = 4 * (first_row + lane_row(index / PART));
    const uint first = in_token + (tokens.first + 8 * tile + LANE_PART * PART) * token_stride;
    return min(first + index % PART * token_stride, in_token + tokens.last * token_stride);
}

// What a sub-group needs of a chunk besides the squares.
typedef struct {
    Sums values;
    float state_kept;
} RowInputs;

INLINE RowInputs load_row_inputs(Inputs inputs, uint chunk, uint first_row) {
    const Tokens tokens = tokens_of(chunk, XMX_CHUNK_TOKENS, inputs.n_packed_tokens);
    RowInputs loaded = {.state_kept = inputs.coefficients[chunk].state_kept};
    FOR_EACH(i, LANE_ROWS * PART) {
        const uint offset = offset_of_sum(tokens, inputs.v_stride, first_row, inputs.side, i);
        loaded.values[i] = *(global const float *)(inputs.v + offset);
    }
    return loaded;
}

// The inputs are indexed by (element, head, token, sequence).
KERNEL delta_net_xmx(SRC(q), SRC(k), SRC(v), QK_BROADCAST,
                     ConstBytes restrict coefficients, // from `delta_net_xmx_coefficients`
                     INPLACE_SRC(states), STATE_CHOICE, global float *dst, SNAPSHOTS, CHUNKS, uint n_tokens,
                     Extent groups, // (the groups that share a head, the heads, 1, the sequences)
                     local uint4 *slm) {
    const uint4 group = unravel(get_group_id(0), groups);
    const uint head = group.y, sequence = group.w, n_heads = sizes_of(groups).y;
    const uint sub_group = as_uniform(sub_group_id());
    const bool stages = !STAGES_APART || sub_group < 2 * SIDE_SUB_GROUPS, has_rows = !STAGES_APART || !stages;
    const uint side = (stages ? sub_group / SIDE_SUB_GROUPS : sub_group / ROW_TILES) % 2;
    const uint row_tile = sub_group % ROW_TILES, first_row = (group.x * ROW_TILES + row_tile) * TILE_ROWS;
    q += row_offset((uint4)(0, head % n_q_heads, 0, sequence / sequences_per_q), q_strides);
    k += row_offset((uint4)(0, head % n_k_heads, 0, sequence / sequences_per_k), k_strides);
    const Inputs inputs = {.staged = side ? q : k,
                           .v = v + row_offset((uint4)(0, head, 0, sequence), v_strides),
                           .staged_stride = side ? q_strides.z : k_strides.z,
                           .v_stride = v_strides.z,
                           .coefficients =
                               (global const XmxCoefficients *)coefficients + (sequence * n_heads + head) * n_chunks,
                           .side = side,
                           .n_packed_tokens = n_packed_tokens};
    dst += ((ulong)sequence * n_tokens * n_heads + head) * KEY_SIZE;
    snapshots += snapshots_offset + row_offset((uint4)(0, 0, head, sequence), snapshots_strides);

    const uint input_vectors = KEY_SQUARES * SQUARE_VECTORS;
    local uint4 *staged_coefficients = slm + 3 * input_vectors;
    local const uint4 *own_squares = slm + side * input_vectors / 2;
    // For a tile of rows: each side's part of both tiles of `r`, and then the other side's part of each one's outputs.
    local float *traded =
        (local float *)(staged_coefficients + 2 * SQUARE_VECTORS) + row_tile * 2 * TRADED_SUMS * SUMS_FLOATS;

    Share share;
    load_share(&share, inputs, 0);
    RowInputs row_inputs = load_row_inputs(inputs, 0, first_row);
    Sums state[MAX_KEY_SQUARES / 2][2];
    global const float4 *initial = (global const float4 *)(INITIAL_STATE(sequence) + head * states_strides.z);
    const uint first_quad = (2 * first_row + side) * (KEY_SIZE / 8);
    FOR_EACH_STATE_QUAD {
        const float4 values = initial[STATE_QUAD(first_quad)];
        FOR_EACH(c, 4) STATE_VALUE(c) = values[c];
    }

    // Reading the state and updating it take different squares. So each stages those of the other, beside its products.
    NO_UNROLL for (uint chunk = 0; chunk < n_chunks; chunk++) {
        const Tokens tokens = tokens_of(chunk, XMX_CHUNK_TOKENS, n_packed_tokens);
        const uint next = min(chunk + 1, n_chunks - 1);
        if (stages) stage_tokens(slm + side * input_vectors, share.values, share.factors);
        barrier(CLK_LOCAL_MEM_FENCE);

        if (stages) {
            if (side) stage_coefficients(staged_coefficients, share.coefficients);
            else stage_transposed(slm + 2 * input_vectors, share.values);
            load_share(&share, inputs, next);
            prefetch_chunk(inputs, min(chunk + PREFETCH_CHUNKS, n_chunks - 1));
        }
        // The first of each two is the side's own tile.
        Sums residuals[2] = {0, 0}, outputs[2] = {0, 0};
        const float state_kept = row_inputs.state_kept;
        if (has_rows) {
            FOR_EACH(square, SIDE_SQUARES) {
                const SplitFragment rows = fragment_of_sums(state[square]);
                multiply_add_tiles(rows, own_squares + square * SQUARE_VECTORS, side, 2, residuals);
                multiply_add_tiles(rows, own_squares + input_vectors + square * SQUARE_VECTORS, side, 2, outputs);
            }
            residuals[0] += row_inputs.values;
            FOR_EACH(i, 2) write_sums(traded + (2 * side + (i ^ side)) * SUMS_FLOATS, residuals[i]);
            write_sums(traded + (5 - side) * SUMS_FLOATS, outputs[1]);
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        if (!has_rows) continue;

        row_inputs = load_row_inputs(inputs, next, first_row);
        FOR_EACH(i, 2) residuals[i] = read_sums(traded + i * SUMS_FLOATS) + read_sums(traded + (2 + i) * SUMS_FLOATS);
        outputs[0] += read_sums(traded + (4 + side) * SUMS_FLOATS);
        const SplitFragment residual_rows = fragment_of_sums(residuals);
        Sums updates[2] = {0, 0};
        multiply_add_tiles(residual_rows, staged_coefficients, 0, 2, updates);
        multiply_add_tiles(residual_rows, staged_coefficients + SQUARE_VECTORS, side, 1, outputs);
        // A repeated token gives the same output again, which spares the store a branch.
        FOR_EACH(i, LANE_ROWS * PART) {
            const uint offset = offset_of_sum(tokens, 4 * n_heads * KEY_SIZE, first_row, side, i);
            *(global float *)((Bytes)dst + offset) = outputs[0][i];
        }
        const SplitFragment update_rows = fragment_of_sums(updates);
        FOR_EACH(square, SIDE_SQUARES) {
            FOR_EACH(tile, 2) state[square][tile] *= state_kept;
            local const uint4 *transposed_keys = own_squares + 2 * input_vectors + square * SQUARE_VECTORS;
            multiply_add_tiles(update_rows, transposed_keys, 0, 2, state[square]);
        }

        const uint age = n_chunks - 1 - chunk;
        if (age >= snapshots_count) continue;
        // This is `first_quad`. If the compiler knew, it would keep all the addresses in registers.
        const uint first_stored = first_quad + (age >> 31);
        FOR_EACH_STATE_QUAD {
            ((global float4 *)(snapshots + age * snapshots_step))[STATE_QUAD(first_stored)] =
                (float4)(STATE_VALUE(0), STATE_VALUE(1), STATE_VALUE(2), STATE_VALUE(3));
        }
    }
}
