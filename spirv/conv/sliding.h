// What the kernels share that slide a window over an image.
#ifndef SLIDING_H
#define SLIDING_H
#include "common/region.h"

// Each across, down and in depth.
#define SLIDING int4 stride, int4 padding, int4 dilation

// A tensor of five dimensions. The strides are across, down, in depth and between channels; `step` is between images.
#define VOLUME(name) Strides name##_strides, ulong name##_step, uint4 name##_size

// Pixels before the image's start are negative, which as unsigned numbers is beyond its end.
INLINE bool is_within(uint4 pixel, uint4 size) { return pixel.x < size.x && pixel.y < size.y && pixel.z < size.z; }

INLINE ulong signed_offset(uint4 at, Strides strides) {
    return (int)at.x * strides.x + (int)at.y * strides.y + (int)at.z * strides.z + at.w * strides.w;
}

#endif
