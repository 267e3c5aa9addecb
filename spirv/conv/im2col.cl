// IM2COL and IM2COL_3D, and a step of CONV_2D and CONV_3D on the matrix units. Each patch of the image becomes a row,
// so that a convolution becomes a matmul. An item takes one tap of ITEM_PATCHES patches that follow each other across.
// The region is of (taps, patches across / ITEM_PATCHES, patches down, the layers of all images).
#include "common/f16_range.h"
#include "conv/sliding.h"

CONSTANT(Type, IMAGE_TYPE);
CONSTANT(Type, DST_TYPE);

// Neighbouring patches share their index arithmetic and their cache lines.
EXPORT(ITEM_PATCHES, 8);

KERNEL im2col(SRC_VOLUME(image), DST(dst), uint patches_across,
              Extent patch,                                  // (width, height, depth, channels)
              Extent layers,                                 // (patches in depth, images, 1, 1)
              NULLABLE global const float *restrict abs_max, // of the image, if values are to get the gain for F16
              SLIDING, REGION) {
    COORDINATES_OR_RETURN(at);
    at.y *= ITEM_PATCHES;
    const uint4 tap = unravel(at.x, patch), layer = unravel(at.w, layers);
    const uint4 pixel = (uint4)(at.yz, layer.x, 0) * as_uint4(stride) + tap * as_uint4(dilation) - as_uint4(padding);
    const ConstBytes first =
        image + layer.y * image_outer_stride + signed_offset((uint4)(pixel.xyz, tap.w), image_strides);

    float values[ITEM_PATCHES];
    FOR_EACH(i, ITEM_PATCHES) {
        const bool is_inside = is_within(pixel + (uint4)(i * stride.x, 0, 0, 0), image_size);
        values[i] = is_inside ? load_element(first + i * (stride.x * image_strides.x), IMAGE_TYPE) : 0;
    }
    dst += element_offset(at, dst_strides);
    const float gain = abs_max ? f16_gain(*abs_max) : 1;
    FOR_EACH(i, ITEM_PATCHES) {
        if (at.y + i < patches_across) store_element(dst + i * dst_strides.y, DST_TYPE, values[i] * gain);
    }
}
