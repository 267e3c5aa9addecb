// SET_ROWS, and CPY, DUP and CONT into a quantized type. It writes rows of floats in dst's type: where `ids` says, or
// without ids in order. An id outside `dst` writes nothing.
//
// An item takes one block of a quantized `dst`, or else one vector or element. The region is of `src`, and dimension 0
// counts in items, both in it and in the strides.
#define WITH_ENCODER
#include "common/region.h"
#include "quant/format.h"

FORMATS(float, quantized);
CONSTANT(Bool, HAS_IDS);
CONSTANT(Type, IDS_TYPE);
CONSTANT(Type, SRC_TYPE);
CONSTANT(Type, DST_TYPE);
CONSTANT(Bool, VECTORIZED);

KERNEL set_rows(SRC(src),
                OPTIONAL_SRC(ids), // with the coordinates of src's rows
                Extent ids_extent, // from which they are broadcast
                DST(dst), uint n_dst_rows, REGION) {
    COORDINATES_OR_RETURN(at);
    src += element_offset(at, src_strides);
    if (HAS_IDS) {
        const ConstBytes id = ids + row_offset(broadcast(at, ids_extent), ids_strides);
        const ulong dst_row = IDS_TYPE == TYPE_I64 ? *(global const long *)id : *(global const int *)id;
        if (dst_row >= n_dst_rows) return;
        at.y = dst_row;
    }
    dst += element_offset(at, dst_strides);
#ifdef FORMAT
    quantize_block((Floats){src, SRC_TYPE, VECTORIZED}, dst);
#else
    store_vector(dst, DST_TYPE, VECTORIZED, load_vector(src, SRC_TYPE, VECTORIZED));
#endif
}
