// ADD_ID: adds each expert's bias, a row of `src1`, to the rows of `src0` that came from that expert. An id that is out
// of range adds nothing. An item takes one vector.
#include "common/region.h"

// Whether a vector is four elements, or one.
CONSTANT(Bool, VECTORIZED);

KERNEL add_id(INPLACE_SRC(src0), // (row length, used experts, tokens)
              SRC(src1),         // (row length, experts)
              uint n_experts,
              SRC(ids), // (used experts, tokens)
              DST(dst), REGION) {
    COORDINATES_OR_RETURN(at);
    const uint id = *(global const uint *)(ids + at.y * ids_strides.x + at.z * ids_strides.y);
    float4 values = load_vector(src0 + element_offset(at, src0_strides), TYPE_F32, VECTORIZED);
    if (id < n_experts) values += load_vector(src1 + at.x * src1_strides.x + id * src1_strides.y, TYPE_F32, VECTORIZED);
    store_vector(dst + element_offset(at, dst_strides), TYPE_F32, VECTORIZED, values);
}
