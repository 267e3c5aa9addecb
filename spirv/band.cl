// Keeps the values whose column, less their row, is within `limits`, and replaces the others by `outside`.
#include "constants.h"
#include "common/region.h"

KERNEL band(ConstBytes source, Strides source_strides, Bytes target, Strides target_strides, int2 limits,
            float outside, REGION) {
    COORDINATES_OR_RETURN(at);
    const int4 diagonals = (int)(SOURCE_WIDE ? 4 * at.x : at.x) - (int)at.y + (int4)(0, 1, 2, 3);
    const int4 is_kept = diagonals >= limits.x & diagonals <= limits.y;
    float4 values = outside;
    if (any(is_kept))
        values = select(values, load_vector(source + element_offset(at, source_strides), SOURCE_TYPE, SOURCE_WIDE), is_kept);
    store_vector(target + element_offset(at, target_strides), SOURCE_TYPE, SOURCE_WIDE, values);
}
