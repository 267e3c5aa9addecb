// The first step of GATED_DELTA_NET in prefill. A sub-group finds the coefficients of one chunk of one head.
#include "norm/kinds.h"
#include "recurrent/chunk_coefficients.h"
#include "recurrent/gates.h"

// Whether q and k are first normalized, and then multiplied by a factor.
CONSTANT(Bool, NORMALIZES_QK);
CONSTANT(NormKind, QK_NORM_KIND);

// The inputs are indexed by (element, head, token, sequence).
KERNEL delta_net_coefficients(SRC(q), SRC(k), OPTIONAL_SRC(decay), OPTIONAL_SRC(rate), QK_BROADCAST, global uchar *dst,
                              CHUNKS,
                              float scale,   // of the outputs
                              Extent extent, // (1, the heads, the chunks, the sequences)
                              float2 qk_eps, float2 qk_factors, CHAINS) {
    DECLARE_CHAINS;
    // The heads come first, so that those which share q and k find them in a cache.
    const uint4 own = unravel((uint)get_group_id(0) * (GROUP_SIZE / SUB_GROUP) + sub_group_id(), extent);
    if (is_past_end(own, extent)) return;
    const uint head = own.y, chunk = own.z, sequence = own.w;
    const Tokens tokens = tokens_of(chunk, CHUNK_TOKENS, n_packed_tokens);

    float4 log_decays, rates;
    FOR_EACH(t, CHUNK_TOKENS) {
        const uint4 at = (uint4)(0, head, token_in(tokens, t), sequence);
        log_decays[t] = gate_at(decay, decay_strides, chains, CHAIN_OF_DECAY, at);
        rates[t] = gate_at(rate, rate_strides, chains, CHAIN_OF_RATE, at);
    }
    const int4 exist = are_before(tokens.first, tokens.last + 1);
    const float4 decays = exp(select((float4)0, log_decays, exist));
    rates = select((float4)0, rates, exist);

    // Only those with j <= t are used.
    float k_dot_k[CHUNK_TOKENS][CHUNK_TOKENS] = {{0}}, q_dot_k[CHUNK_TOKENS][CHUNK_TOKENS] = {{0}};
    float q_squares[CHUNK_TOKENS] = {0};
    NO_UNROLL for (uint first = 0; first < KEY_SIZE; first += 4 * SUB_GROUP) {
        float4 keys[CHUNK_TOKENS];
        FOR_EACH(t, CHUNK_TOKENS) {
            const uint4 q_at = (uint4)(0, head % n_q_heads, token_in(tokens, t), sequence / sequences_per_q);
            const uint4 k_at = (uint4)(0, head % n_k_heads, token_in(tokens, t), sequence / sequences_per_k);
            const float4 query = load4(q + row_offset(q_at, q_strides), 4, first + 4 * LANE, KEY_SIZE, TYPE_F32, true);
            keys[t] = load4(k + row_offset(k_at, k_strides), 4, first + 4 * LANE, KEY_SIZE, TYPE_F32, true);
            q_squares[t] = add_dot4(query, query, q_squares[t]);
            FOR_EACH(j, CHUNK_TOKENS) {
                if (j > t) continue;
                k_dot_k[t][j] = add_dot4(keys[t], keys[j], k_dot_k[t][j]);
                q_dot_k[t][j] = add_dot4(query, keys[j], q_dot_k[t][j]);
            }
        }
    }

    Coefficients found = {.update = {.state_kept = 1}};
    FOR_EACH(t, CHUNK_TOKENS) {
        float q_scale = scale, k_scale = 1;
        if (NORMALIZES_QK) {
            q_scale *= norm_scale(QK_NORM_KIND, sub_group_sum(q_squares[t]), KEY_SIZE, qk_eps.x) * qk_factors.x;
            k_scale = norm_scale(QK_NORM_KIND, sub_group_sum(k_dot_k[t][t]), KEY_SIZE, qk_eps.y) * qk_factors.y;
        }
        const float of_value = rates[t] * k_scale;

        // Decays are only ever multiplied together, so one of zero does no harm.
        found.update.state_kept *= decays[t];
        found.update.update_kept *= decays[t];
        found.update.update_kept[t] = 1;
        found.tokens[t].of_value = of_value;
        found.update.of_state[t] = -of_value * k_scale * found.update.state_kept;
        found.tokens[t].output_of_state = q_scale * found.update.state_kept;
        FOR_EACH(j, CHUNK_TOKENS) {
            const float weight = found.update.update_kept[j];
            if (j <= t) found.tokens[t].output_of_update[j] = q_scale * sub_group_sum(q_dot_k[t][j]) * weight;
            if (j < t) found.update.of_update[t - 1][j] = -of_value * (k_scale * sub_group_sum(k_dot_k[t][j])) * weight;
        }
    }
    if (LANE == 0) ((global Coefficients *)dst)[(sequence * sizes_of(extent).y + head) * n_chunks + chunk] = found;
}
