// The sum of each token's experts, as the fusion of a series of ADDs. An item computes one vector.
#include "elementwise/chain.h"
#include "moe/reduce_chains.h"

// Whether a vector is four elements, or one.
CONSTANT(Bool, VECTORIZED);

KERNEL moe_reduce(Bytes dst,         // contiguous F32
                  Extent dst_extent, // (vectors in a row, tokens, 1, 1)
                  uint n_experts_used, CHAINS) {
    DECLARE_CHAINS;
    const uint4 at = unravel(global_id(), dst_extent);
    if (is_past_end(at, dst_extent)) return;
    const uint width = VECTORIZED ? 4 : 1, row = at.x * width, token = at.y;

    float4 sum = 0;
#pragma unroll 4
    for (uint slot = 0; slot < n_experts_used; slot++)
        sum += chain4_at(chains, CHAIN_OF_TERMS, (uint4)(row, slot, token, 0), 0, VECTORIZED);
    sum = chain4_at(chains, CHAIN_OF_SUM, (uint4)(row, token, 0, 0), sum, VECTORIZED);
    store_vector(dst + (ulong)global_id() * width * sizeof(float), TYPE_F32, VECTORIZED, sum);
}
