// REPEAT_BACK: adds up the repetitions of dst's shape in `src`. An item takes one element or vector.
#include "common/region.h"

// Of `src` and `dst`.
CONSTANT(Type, ELEMENT_TYPE);
CONSTANT(Bool, VECTORIZED);

KERNEL repeat_back(SRC(src), DST(dst),
                   uint4 dst_size, // in vectors, if VECTORIZED
                   Extent repeats, // src's sizes over dst's
                   REGION) {
    COORDINATES_OR_RETURN(at);
    float4 sum = 0;
    for (uint i = 0; i < element_count(repeats); i++) {
        const uint4 from = at + unravel(i, repeats) * dst_size;
        sum += load_vector(src + element_offset(from, src_strides), ELEMENT_TYPE, VECTORIZED);
    }
    store_vector(dst + element_offset(at, dst_strides), ELEMENT_TYPE, VECTORIZED, sum);
}
