// Pooling and depthwise convolution: reduces a window of one channel, as MODE says. COLUMNS lanes share a window.
// With REORDERED, neighbouring items have neighbouring channels, and the box is (channels, width, height, images).
#include "constants.h"
#include "conv/sliding.h"
#include "conv/window.h"

KERNEL window(ConstBytes restrict image, Strides image_strides, uint2 image_size, ConstBytes restrict filter, Strides filter_strides, uint2 size,
              Bytes target, Strides target_strides, SLIDING, REGION) {
    uint4 at = unravel(global_id(), region_extent);
    const bool is_wanted = at.w < region_extent.s3;
    at = (at + region_origin) / (uint4)(COLUMNS, 1, 1, 1);
    if (REORDERED) at = at.yzxw;
    const uint2 corner = at.xy * as_uint2(stride.xy) - as_uint2(padding.xy);
    const ConstBytes plane = image + at.z * image_strides.z + at.w * image_strides.w;

    float result = MODE == MAXIMUM ? -FLT_MAX : 0, count = 0;
    for (uint down = 0; down < size.y; down++) {
        const uint y = corner.y + down * dilation.y;
        if (!is_wanted || y >= image_size.y) continue;
        const ConstBytes row = plane + y * image_strides.y;
        for (uint across = LOCAL_ID % COLUMNS; across < size.x; across += COLUMNS) {
            const uint x = corner.x + across * dilation.x;
            if (x >= image_size.x) continue;
            float value = load_element(row + x * image_strides.x, SOURCE_TYPE);
            if (MODE == FILTERED)
                value *=
                    load_element(filter + element_offset((uint4)(across, down, 0, at.z), filter_strides), SECOND_TYPE);
            result = MODE == MAXIMUM ? fmax(result, value) : result + value;
            count++;
        }
    }
    UNROLL for (uint mask = 1; mask < COLUMNS; mask *= 2) {
        const float other = shuffle_xor(result, mask);
        result = MODE == MAXIMUM ? fmax(result, other) : result + other;
        if (MODE == MEAN_OF_INSIDE) count += shuffle_xor(count, mask);
    }
    if (MODE == MEAN) result /= (float)size.x * size.y;
    if (MODE == MEAN_OF_INSIDE) result /= fmax(count, 1);
    if (is_wanted && LOCAL_ID % COLUMNS == 0) *(global float *)(target + element_offset(at, target_strides)) = result;
}
