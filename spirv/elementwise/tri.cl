// TRI, DIAG, DIAG_MASK_INF and DIAG_MASK_ZERO: keeps a range of diagonals, and fills the rest. An element's diagonal is
// its column less its row. An item takes one vector.
#include "common/region.h"

// Of `src0` and `dst`.
CONSTANT(Type, DATA_TYPE);
// Whether a vector is four elements, or one.
CONSTANT(Bool, VECTORIZED);

KERNEL tri(INPLACE_SRC(src0), DST(dst), int min_diagonal, int max_diagonal, float fill, REGION) {
    COORDINATES_OR_RETURN(at);
    const int first_column = VECTORIZED ? 4 * at.x : at.x, row = at.y;
    const int4 diagonals = first_column - row + (int4)(0, 1, 2, 3);
    const int4 is_kept = (diagonals >= min_diagonal) & (diagonals <= max_diagonal);
    float4 values = fill;
    if (any(is_kept))
        values = select(values, load_vector(src0 + element_offset(at, src0_strides), DATA_TYPE, VECTORIZED), is_kept);
    store_vector(dst + element_offset(at, dst_strides), DATA_TYPE, VECTORIZED, values);
}
