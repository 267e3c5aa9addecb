// For kernels that slide a window over an image. A tap is one pixel of the window, in one channel.
#ifndef SLIDING_H
#define SLIDING_H
#include "common/region.h"

// How the window moves, in pixels across, down and in depth. The fourth lanes are 1, 0 and 1.
#define SLIDING GROUP(Sliding, sliding, int4 stride, int4 padding, int4 dilation)

// A tensor of five dimensions. `name_size` and `name_strides` are of width, height, depth and channels. The fifth
// dimension counts images, or a convolution's filters.
#define VOLUME(Pointer, name) \
    GROUP(StridedVolume, name, Pointer name, Strides name##_strides, ulong name##_outer_stride, uint4 name##_size)
#define SRC_VOLUME(name) VOLUME(ConstBytes restrict, name)
#define DST_VOLUME(name) VOLUME(Bytes, name)

// Pixels before the image's start are negative, which as unsigned numbers is beyond its end.
INLINE bool is_within(uint4 pixel, uint4 size) { return pixel.x < size.x && pixel.y < size.y && pixel.z < size.z; }

// `element_offset` for a pixel that may lie before the image's start.
INLINE ulong signed_offset(uint4 at, Strides strides) {
    return (int)at.x * strides.x + (int)at.y * strides.y + (int)at.z * strides.z + at.w * strides.w;
}

#endif
