// Moves pieces of DEPTH bytes or, without DEPTH, converts runs between types.
// With MODE, the source has a shape of its own, and there is only one box.
#include "constants.h"
#include "common/region.h"
#include "copy/piece.h"

KERNEL copy(ConstBytes source, Strides source_strides, Extent source_extent, Bytes target, Strides target_strides,
            REGION) {
    COORDINATES_OR_RETURN(at);
    source += element_offset(MODE ? unravel(global_id(), source_extent) : at, source_strides);
    target += element_offset(at, target_strides);
    if (DEPTH) store_piece(target, load_piece(source));
    else store_vector(target, TARGET_TYPE, SOURCE_WIDE, load_vector(source, SOURCE_TYPE, SOURCE_WIDE));
}
