// GATED_DELTA_NET in prefill takes its tokens in chunks. With `s` a row of the state at the start of a chunk, and q and
// k as they are stored, the row's updates `u`, its outputs `y` and its next state are
//
//   u[t] = of_value[t] v[t] + of_state[t] (s . k[t]) + the sum over j < t of of_update[t][j] u[j]
//   y[t] = output_of_state[t] (s . q[t]) + the sum over j <= t of output_of_update[t][j] u[j]
//   s    = state_kept s + the sum over t of update_kept[t] u[t] k[t]
//
// So no product with the state waits for another, and all of it stays in F32. The coefficients are the same for all
// rows of a head. They hold the gates, the norms of q and k, the outputs' scale, and the products of the chunk's k and
// q with each other.
#ifndef CHUNK_COEFFICIENTS_H
#define CHUNK_COEFFICIENTS_H
#include "recurrent/chunks.h"

EXPORT(CHUNK_TOKENS, 4);
EXPORT(COEFFICIENT_BYTES, 224);

// What every lane needs.
typedef struct {
    float4 of_state;
    float4 of_update[CHUNK_TOKENS - 1]; // from t = 1 on
    float4 update_kept;
    float state_kept;
} UpdateCoefficients;

// What only the lanes need that have this token for their own.
typedef struct {
    float4 output_of_update;
    float output_of_state, of_value;
} TokenCoefficients;

typedef struct {
    UpdateCoefficients update;
    TokenCoefficients tokens[CHUNK_TOKENS];
} Coefficients;

_Static_assert(sizeof(Coefficients) == COEFFICIENT_BYTES, "");

#endif
