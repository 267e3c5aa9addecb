// Copies between two shapes with the same number of elements. With MODE 0 it converts runs between types;
// otherwise it moves elements of MODE bytes unchanged.
#include "tensor.h"

KERNEL copy(SharedSource source, Strides source_strides, Extent source_extent, Target target, Strides target_strides,
            Extent target_extent) {
    const uint4 at = unravel(global_item(), source_extent);
    if (at.w >= source_extent.s3) return;
    source += element_offset(at, source_strides);
    target += element_offset(unravel(global_item(), target_extent), target_strides);
    switch (MODE) {
    case 0: store_run(target, TARGET_TYPE, SOURCE_WIDE, load_run(source, SOURCE_TYPE, SOURCE_WIDE)); break;
    case 1: *target = *source; break;
    case 2: *(global ushort *)target = *(global const ushort *)source; break;
    case 4: *(global uint *)target = *(global const uint *)source; break;
    case 8: *(global uint2 *)target = *(global const uint2 *)source; break;
    default: *(global uint4 *)target = *(global const uint4 *)source;
    }
}
