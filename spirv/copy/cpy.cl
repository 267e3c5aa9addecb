// CPY, DUP and CONT, the plain copies within CONCAT, SET and ACC, and transfers of rows with gaps between them.
// An item moves one chunk of bytes, or converts one element or vector. Shapes and strides count those in dimension 0.
#include "common/region.h"
#include "copy/chunk.h"

// 0 for a copy that converts. Only that one heeds the types and VECTORIZED.
CONSTANT(uint, CHUNK_BYTES);
CONSTANT(Type, SRC_TYPE);
CONSTANT(Type, DST_TYPE);
CONSTANT(Bool, VECTORIZED);
// `src` has another shape than `dst`, so elements pair up by their index. One region must then cover all of `dst`.
CONSTANT(Bool, RESHAPES);

KERNEL cpy(INPLACE_SRC(src), Extent src_shape, DST(dst), REGION) {
    COORDINATES_OR_RETURN(at);
    src += element_offset(RESHAPES ? unravel(global_id(), src_shape) : at, src_strides);
    dst += element_offset(at, dst_strides);
    if (CHUNK_BYTES) store_chunk(dst, CHUNK_BYTES, load_chunk(src, CHUNK_BYTES));
    else store_vector(dst, DST_TYPE, VECTORIZED, load_vector(src, SRC_TYPE, VECTORIZED));
}
