// POOL_1D, POOL_2D and CONV_2D_DW: each result is a reduction of a window in one channel.
#include "conv/sliding.h"

typedef enum {
    WINDOW_MAX,
    WINDOW_AVG,            // POOL_2D counts the padding as zeros
    WINDOW_AVG_OF_INSIDE,  // POOL_1D leaves it out
    WINDOW_DOT_WITH_FILTER // CONV_2D_DW
} WindowReduction;

CONSTANT(WindowReduction, REDUCTION);
CONSTANT(Type, IMAGE_TYPE);
CONSTANT(Type, FILTER_TYPE);
// The lanes that share a window: a power of two, up to SUB_GROUP. The region's dimension 0 is that many times longer.
CONSTANT(uint, WINDOW_LANES);
// The region is of (channels, width, height, images), rather than of (width, height, channels, images).
CONSTANT(Bool, CHANNELS_FIRST);

KERNEL pool_conv_dw(SRC(image), uint2 image_size, OPTIONAL_SRC(filter), uint2 window_size, DST(dst), SLIDING, REGION) {
    // Items past the region's end do not return, since all lanes must take part in the shuffles.
    uint4 at = unravel(global_id(), region_extent);
    const bool is_in_region = !is_past_end(at, region_extent);
    at = (at + region_origin) / (uint4)(WINDOW_LANES, 1, 1, 1);
    if (CHANNELS_FIRST) at = at.yzxw;
    const uint2 corner = at.xy * as_uint2(stride.xy) - as_uint2(padding.xy);
    const ConstBytes plane = image + at.z * image_strides.z + at.w * image_strides.w;

    float result = REDUCTION == WINDOW_MAX ? -FLT_MAX : 0, count = 0;
    for (uint down = 0; down < window_size.y; down++) {
        const uint y = corner.y + down * dilation.y;
        if (!is_in_region || y >= image_size.y) continue;
        const ConstBytes row = plane + y * image_strides.y;
        for (uint across = LOCAL_ID % WINDOW_LANES; across < window_size.x; across += WINDOW_LANES) {
            const uint x = corner.x + across * dilation.x;
            if (x >= image_size.x) continue;
            float value = load_element(row + x * image_strides.x, IMAGE_TYPE);
            if (REDUCTION == WINDOW_DOT_WITH_FILTER) {
                const uint4 tap = (uint4)(across, down, 0, at.z);
                value *= load_element(filter + element_offset(tap, filter_strides), FILTER_TYPE);
            }
            result = REDUCTION == WINDOW_MAX ? fmax(result, value) : result + value;
            count++;
        }
    }
    UNROLL for (uint mask = 1; mask < WINDOW_LANES; mask *= 2) {
        const float other = shuffle_xor(result, mask);
        result = REDUCTION == WINDOW_MAX ? fmax(result, other) : result + other;
        if (REDUCTION == WINDOW_AVG_OF_INSIDE) count += shuffle_xor(count, mask);
    }
    if (REDUCTION == WINDOW_AVG) result /= (float)window_size.x * window_size.y;
    if (REDUCTION == WINDOW_AVG_OF_INSIDE) result /= fmax(count, 1);
    if (is_in_region && LOCAL_ID % WINDOW_LANES == 0) *(global float *)(dst + element_offset(at, dst_strides)) = result;
}
