// Fills each piece of the target from the place in the source that MODE names. Where that is outside the source, the
// piece comes from `base` if HAS_SECOND, and else is zero.
#include "constants.h"
#include "common/region.h"
#include "copy/piece.h"

// `Mapping` in src/ops/movement/rearrange.rs.
enum { PLACE, PLACE_AND_ADD, WRAP, REFLECT, INTO_WINDOWS, OUT_OF_WINDOWS, BY_DISTANCE };

INLINE uint4 source_of(uint4 at, Extent extent, uint4 shift) {
    const uint4 size = extent.s0123, inside = broadcast(at, extent);
    switch (MODE) {
    case WRAP:
        return min(inside - shift, inside - shift + size);
    case REFLECT:
        return (uint4)(size.x - 1 - abs_diff(size.x - 1, abs_diff(at.x, shift.x)), at.yzw);
    // For windows, shift.y is their side, and shift.z how many there are across.
    case INTO_WINDOWS:
        return (uint4)(at.x, at.yz + shift.y * (uint2)(at.w % shift.z, at.w / shift.z), 0);
    case OUT_OF_WINDOWS:
        return (uint4)(inside.xyz, at.y / shift.y + at.z / shift.y * shift.z);
    case BY_DISTANCE:
        return (uint4)(at.x, shift.y + at.z - at.y, 0, 0);
    default:
        return at - shift;
    }
}

KERNEL rearrange(ConstBytes source, Strides source_strides, Extent source_extent, uint4 shift, ConstBytes base,
                 Strides base_strides, Bytes target, Strides target_strides, REGION) {
    COORDINATES_OR_RETURN(at);
    const uint4 from = source_of(at, source_extent, shift), size = source_extent.s0123;
    const bool is_inside = from.x < size.x && from.y < size.y && from.z < size.z && from.w < size.w;
    source += element_offset(from, source_strides);
    if (HAS_SECOND) base += element_offset(at, base_strides);

    uint4 piece = 0;
    if (HAS_SECOND || is_inside) piece = load_piece(!HAS_SECOND || is_inside ? source : base);
    if (MODE == PLACE_AND_ADD && is_inside) piece = as_uint4(as_float4(piece) + as_float4(load_piece(base)));
    store_piece(target + element_offset(at, target_strides), piece);
}
