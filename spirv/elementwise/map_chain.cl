// The fusion of element-wise ops and copies that no other kernel has taken in. An item takes one vector.
#include "elementwise/chain.h"
#include "quant/q8_1.h"

CONSTANT(Type, DST_TYPE);
// Whether a vector is four elements, or one.
CONSTANT(Bool, VECTORIZED);

KERNEL map_chain(DST(dst),
                 Extent extent, // of dst, in vectors
                 Q8_1_OUTPUT,   // only if VECTORIZED
                 CHAINS) {
    DECLARE_CHAINS;
    // Items past the end cannot return, since every lane takes part in quantizing.
    const bool is_inside = global_id() < element_count(extent);
    uint4 at = unravel(is_inside ? global_id() : 0, extent);
    if (VECTORIZED) at.x *= 4;
    const float4 values = chain4_at(chains, 0, at, 0, VECTORIZED);
    if (is_inside) store_vector(dst + element_offset(at, dst_strides), DST_TYPE, VECTORIZED, values);
    if (VECTORIZED && dst_q8_1) store_q8_1(DST_Q8_1, global_id() / 8, values, is_inside);
}
