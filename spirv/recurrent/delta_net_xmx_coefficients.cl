// The first step of GATED_DELTA_NET on the matrix units. KEY_SIZE items find the coefficients of a head's chunk.
#include "norm/kinds.h"
#include "recurrent/gates.h"
#include "recurrent/xmx_chunks.h"

// Whether q and k are first normalized, and then multiplied by a factor.
CONSTANT(Bool, NORMALIZES_QK);
CONSTANT(NormKind, QK_NORM_KIND);

enum { K_DOT_K, Q_DOT_K, Q_DOT_Q };
// For each of those, the product of the first input's token `t` and the second's token `j` is at [t][j].
typedef float Products[16][16];

// The staged tokens from `first` on, as rows.
INLINE SplitFragment fragment_of_square(local const uint4 *square, uint first) {
    SplitFragment rows;
    FOR_EACH(r, LANE_ROWS)
        FOR_EACH(i, PART) {
            local const uint *word = (local const uint *)square + 8 * (first + lane_row(r)) + LANE_PART * PART + i;
            rows.high[r * PART + i] = word[0];
            rows.low[r * PART + i] = word[8 * 16];
        }
    return rows;
}

INLINE void multiply_tokens(local Products *products, local const uint4 *keys, local const uint4 *queries) {
    const uint row_tiles = 16 / TILE_ROWS, n_jobs = (NORMALIZES_QK ? 3 : 2) * row_tiles;
    NO_UNROLL for (uint job = sub_group_id(); job < n_jobs; job += GROUP_SIZE / SUB_GROUP) {
        const uint product = job / row_tiles, first = job % row_tiles * TILE_ROWS;
        local const uint4 *rows = product == Q_DOT_Q ? queries : keys, *columns = product == K_DOT_K ? keys : queries;
        Sums sums[2] = {0, 0};
        FOR_EACH(square, KEY_SQUARES) {
            const uint offset = square * SQUARE_VECTORS;
            multiply_add_tiles(fragment_of_square(rows + offset, first), columns + offset, 0, 2, sums);
        }
        FOR_EACH(tile, 2)
            FOR_EACH(r, LANE_ROWS)
                FOR_EACH(i, PART) {
                    products[product][8 * tile + LANE_PART * PART + i][first + lane_row(r)] = sums[tile][r * PART + i];
                }
    }
}

typedef struct {
    float decay, rate, k_scale, q_scale;
} __attribute__((aligned(16))) Token;

// Each of 16 items follows what `r` of one token does to the later ones.
INLINE void solve(global XmxCoefficients *dst, local const Products *products, local const Token *tokens) {
    const uint own_token = column_of_value(LOCAL_ID);
    // Decays are only ever multiplied together, so one of zero does no harm.
    float updates[16], state_kept = 1, of_key = 0, of_query = 0;
    FOR_EACH(t, 16) {
        const Token token = tokens[t];
        state_kept *= token.decay;
        of_key = t == own_token ? -token.k_scale * state_kept : of_key;
        of_query = t == own_token ? token.q_scale * state_kept : of_query;

        float recalled = 0, output = 0;
        FOR_EACH(j, 16) {
            if (j >= t) continue;
            updates[j] *= token.decay;
            recalled += products[K_DOT_K][t][j] * updates[j];
            output += products[Q_DOT_K][t][j] * updates[j];
        }
        updates[t] = token.rate * token.k_scale * ((t == own_token) - token.k_scale * recalled);
        dst->squares[1][t][LOCAL_ID] = token.q_scale * (output + products[Q_DOT_K][t][t] * updates[t]);
    }
    FOR_EACH(t, 16) dst->squares[0][t][LOCAL_ID] = updates[t];
    dst->factors[0][LOCAL_ID] = of_key;
    dst->factors[1][LOCAL_ID] = of_query;
    if (LOCAL_ID == 0) dst->state_kept = state_kept;
}

// The inputs are indexed by (element, head, token, sequence).
KERNEL delta_net_xmx_coefficients(SRC(q), SRC(k), OPTIONAL_SRC(decay), OPTIONAL_SRC(rate), QK_BROADCAST,
                                  global uchar *dst, CHUNKS,
                                  float scale,   // of the outputs
                                  Extent extent, // (1, the heads, the chunks, the sequences)
                                  float2 qk_eps, float2 qk_factors, CHAINS) {
    DECLARE_CHAINS;
    local uint4 keys[MAX_KEY_SQUARES * SQUARE_VECTORS], queries[MAX_KEY_SQUARES * SQUARE_VECTORS];
    local Products products[3] __attribute__((aligned(16)));
    local Token of_tokens[16];

    // The heads come first, so that those which share q and k find them in a cache.
    const uint4 own = unravel(get_group_id(0), extent);
    const uint head = own.y, chunk = own.z, sequence = own.w;
    const Tokens tokens = tokens_of(chunk, XMX_CHUNK_TOKENS, n_packed_tokens);
    const uint4 q_at = (uint4)(0, head % n_q_heads, 0, sequence / sequences_per_q);
    const uint4 k_at = (uint4)(0, head % n_k_heads, 0, sequence / sequences_per_k);
    float4 own_keys[4], own_queries[4];
    load_own_values(own_keys, k + row_offset(k_at, k_strides), k_strides.z, tokens);
    load_own_values(own_queries, q + row_offset(q_at, q_strides), q_strides.z, tokens);

    const bool has_token = LOCAL_ID < 16;
    Token token = {.decay = 1, .rate = 0, .k_scale = 1, .q_scale = scale};
    if (has_token && tokens.first + LOCAL_ID <= tokens.last) {
        const uint4 at = (uint4)(0, head, tokens.first + LOCAL_ID, sequence);
        token.decay = exp(gate_at(decay, decay_strides, chains, CHAIN_OF_DECAY, at));
        token.rate = gate_at(rate, rate_strides, chains, CHAIN_OF_RATE, at);
    }

    stage_tokens(keys, own_keys, 1);
    stage_tokens(queries, own_queries, 1);
    barrier(CLK_LOCAL_MEM_FENCE);
    multiply_tokens(products, keys, queries);
    barrier(CLK_LOCAL_MEM_FENCE);

    if (has_token) {
        if (NORMALIZES_QK) {
            const float q_squares = products[Q_DOT_Q][LOCAL_ID][LOCAL_ID];
            const float k_squares = products[K_DOT_K][LOCAL_ID][LOCAL_ID];
            token.q_scale *= norm_scale(QK_NORM_KIND, q_squares, KEY_SIZE, qk_eps.x) * qk_factors.x;
            token.k_scale = norm_scale(QK_NORM_KIND, k_squares, KEY_SIZE, qk_eps.y) * qk_factors.y;
        }
        of_tokens[LOCAL_ID] = token;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    if (has_token) {
        const uint index = (sequence * sizes_of(extent).y + head) * n_chunks + chunk;
        solve((global XmxCoefficients *)dst + index, products, of_tokens);
    }
}
