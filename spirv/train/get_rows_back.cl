// GET_ROWS_BACK: each row of `dst` is the sum, in order, of the rows of `src` whose id names it. An item takes one
// element or vector.
#include "common/region.h"

CONSTANT(Type, SRC_TYPE);
CONSTANT(Bool, VECTORIZED);

KERNEL get_rows_back(SRC(src), ConstBytes restrict ids, ulong id_stride, uint n_ids, DST(dst), REGION) {
    COORDINATES_OR_RETURN(at);
    float4 sum = 0;
    for (uint i = 0; i < n_ids; i++) {
        if (*(global const uint *)(ids + i * id_stride) == at.y)
            sum += load_vector(src + at.x * src_strides.x + i * src_strides.y, SRC_TYPE, VECTORIZED);
    }
    store_vector(dst + element_offset(at, dst_strides), TYPE_F32, VECTORIZED, sum);
}
