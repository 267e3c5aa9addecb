// CONCAT, SET, ACC, PAD, REPEAT, ROLL, PAD_REFLECT_1D, WIN_PART, WIN_UNPART and GET_REL_POS.
// An item fills one chunk of `dst` from the coordinates in `src` that MAPPING gives. Where those are outside `src`, the
// chunk comes from `base`, or is zero. Shapes, strides and `shift` count chunks in dimension 0.
#include "common/region.h"
#include "copy/chunk.h"

typedef enum {
    MAP_SHIFT,         // CONCAT, SET and PAD
    MAP_SHIFT_AND_ADD, // ACC: F32 values of `src` are added to those of `base`
    MAP_WRAP,          // REPEAT, ROLL and a circular PAD, with a `shift` within `src`
    MAP_REFLECT,       // PAD_REFLECT_1D
    MAP_WIN_PART,
    MAP_WIN_UNPART,
    MAP_GET_REL_POS
} RearrangeMapping;

CONSTANT(RearrangeMapping, MAPPING);
CONSTANT(uint, CHUNK_BYTES);
CONSTANT(Bool, HAS_BASE);

// Coordinates before the start of `src` are negative, which as unsigned numbers is beyond its end.
INLINE uint4 src_coordinates(uint4 at, Extent src_shape, uint4 shift, uint window_side, uint windows_across) {
    const uint4 size = sizes_of(src_shape), wrapped = broadcast(at, src_shape);
    switch (MAPPING) {
    case MAP_WRAP: return min(wrapped - shift, wrapped - shift + size);
    case MAP_REFLECT: return (uint4)(size.x - 1 - abs_diff(size.x - 1, abs_diff(at.x, shift.x)), at.yzw);
    case MAP_WIN_PART:
        return (uint4)(at.x, at.yz + window_side * (uint2)(at.w % windows_across, at.w / windows_across), 0);
    case MAP_WIN_UNPART: return (uint4)(wrapped.xyz, at.y / window_side + at.z / window_side * windows_across);
    case MAP_GET_REL_POS: return (uint4)(at.x, at.z - at.y - shift.y, 0, 0);
    default: return at - shift;
    }
}

KERNEL rearrange(INPLACE_SRC(src), Extent src_shape, OPTIONAL_INPLACE_SRC(base), DST(dst),
                 int4 shift,                            // by which the values of `src` move
                 uint window_side, uint windows_across, // of WIN_PART and WIN_UNPART
                 REGION) {
    COORDINATES_OR_RETURN(at);
    const uint4 from = src_coordinates(at, src_shape, as_uint4(shift), window_side, windows_across);
    const uint4 size = sizes_of(src_shape);
    const bool is_inside = from.x < size.x && from.y < size.y && from.z < size.z && from.w < size.w;
    src += element_offset(from, src_strides);
    if (HAS_BASE) base += element_offset(at, base_strides);

    uint4 chunk = 0;
    if (HAS_BASE || is_inside) chunk = load_chunk(!HAS_BASE || is_inside ? src : base, CHUNK_BYTES);
    if (MAPPING == MAP_SHIFT_AND_ADD && is_inside)
        chunk = as_uint4(as_float4(chunk) + as_float4(load_chunk(base, CHUNK_BYTES)));
    store_chunk(dst + element_offset(at, dst_strides), CHUNK_BYTES, chunk);
}
