// Each pixel adds up what the windows that cover it hand back: their share of a pooling's gradient, or their column
// for it. For pooling the source is (across, down, channels, images), and else (values in a patch, across, down,
// images).
#include "constants.h"
#include "conv/sliding.h"
#include "conv/window.h"

// Whether `at` is the first of the greatest pixels in the window at `corner`.
INLINE bool is_maximum(ConstBytes image, Strides strides, uint2 image_size, uint4 at, uint2 corner, uint2 size) {
    float greatest = -FLT_MAX;
    bool is_own = false;
    for (uint down = 0; down < size.y; down++) {
        for (uint across = 0; across < size.x; across++) {
            const uint x = corner.x + across, y = corner.y + down;
            if (x >= image_size.x || y >= image_size.y) continue;
            const float value = load_element(image + element_offset((uint4)(x, y, at.zw), strides), SECOND_TYPE);
            if (value > greatest) greatest = value, is_own = x == at.x && y == at.y;
        }
    }
    return is_own;
}

// The first window that reaches a pixel, and the first that starts after it. On an H100, a loop that counted down from
// the last until it wrapped round gave wrong sums wherever windows overlapped.
INLINE uint2 covering(uint pixel, uint span, uint windows, uint multiplier, uint shift) {
    const uint first = pixel > span ? divide(pixel - span - 1, multiplier, shift) + 1 : 0;
    return (uint2)(first, min(divide(pixel, multiplier, shift) + 1, windows));
}

// steps: the strides and then the dilations, across and down
KERNEL window_back(ConstBytes restrict source, Strides source_strides, uint2 windows, ConstBytes restrict image, Strides image_strides,
                   uint2 image_size, uint2 size, uint2 padding, Extent steps, Bytes target, Strides target_strides,
                   REGION) {
    COORDINATES_OR_RETURN(at);
    const uint2 pixel = at.xy + padding;
    const uint2 span = (size - 1) * steps.s23;
    const uint2 across = covering(pixel.x, span.x, windows.x, steps.s4, steps.s8);
    const uint2 down = covering(pixel.y, span.y, windows.y, steps.s5, steps.s9);

    float sum = 0;
    for (uint y = down.lo; y < down.hi; y++) {
        for (uint x = across.lo; x < across.hi; x++) {
            const uint2 reach = pixel - (uint2)(x, y) * steps.s01;
            const uint2 tap = (mul_hi(reach, steps.s67) + reach) >> steps.sab;
            if (tap.x * steps.s2 != reach.x || tap.y * steps.s3 != reach.y) continue;
            if (MODE == MAXIMUM && !is_maximum(image, image_strides, image_size, at, at.xy - reach, size)) continue;
            const uint4 column = (uint4)((at.z * size.y + tap.y) * size.x + tap.x, x, y, at.w);
            const uint4 place = MODE == COLUMNS_OF_PATCHES ? column : (uint4)(x, y, at.zw);
            sum += load_element(source + element_offset(place, source_strides), SOURCE_TYPE);
        }
    }
    if (MODE == MEAN) sum /= (float)size.x * size.y;
    store_element(target + element_offset(at, target_strides), TARGET_TYPE, sum);
}
