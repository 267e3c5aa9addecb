// Lays each patch of an image out as a row, so that a convolution becomes a product. An item takes one value of ROWS
// patches that follow each other across.
#include "constants.h"
#include "common/f16_range.h"
#include "conv/sliding.h"

#define MAX_ROWS 8

// box:    (values in a patch, patches across / ROWS, patches down, layers of all images)
// patch:  (width, height, depth, channels)
// layers: (patches in depth, images, 1, 1)
// peak:   null, or the image's largest magnitude, whose gain the values then get
KERNEL im2col(ConstBytes restrict image, VOLUME(image), Bytes target, Strides target_strides, uint across, Extent patch,
              Extent layers, global const float *restrict peak, SLIDING, REGION) {
    COORDINATES_OR_RETURN(at);
    at.y *= ROWS;
    const uint4 tap = unravel(at.x, patch), layer = unravel(at.w, layers);
    const uint4 pixel = (uint4)(at.yz, layer.x, 0) * as_uint4(stride) + tap * as_uint4(dilation) - as_uint4(padding);
    const ConstBytes first = image + layer.y * image_step + signed_offset((uint4)(pixel.xyz, tap.w), image_strides);

    float values[MAX_ROWS];
    FOR_EACH(r, ROWS) {
        const bool is_inside = is_within(pixel + (uint4)(r * stride.x, 0, 0, 0), image_size);
        values[r] = is_inside ? load_element(first + r * (stride.x * image_strides.x), SOURCE_TYPE) : 0;
    }
    target += element_offset(at, target_strides);
    const float gain = peak ? f16_gain(*peak) : 1;
    FOR_EACH(r, ROWS) if (at.y + r < across) store_element(target + r * target_strides.y, TARGET_TYPE, values[r] * gain);
}
