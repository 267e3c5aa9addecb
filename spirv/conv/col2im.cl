// COL2IM_1D, IM2COL_BACK and POOL_2D_BACK. An item takes one pixel of `dst`, and adds up what each window that covers
// the pixel has for it.
#include "common/region.h"

// What `src` holds.
typedef enum {
    FROM_PATCHES,           // a value for each tap of each window: (taps, windows across, windows down, images)
    FROM_MAX_POOL_GRADIENT, // one for each window: (windows across, windows down, channels, images)
    FROM_AVG_POOL_GRADIENT  // likewise
} Col2imSource;

CONSTANT(Col2imSource, SOURCE);
CONSTANT(Type, SRC_TYPE);
CONSTANT(Type, IMAGE_TYPE);
CONSTANT(Type, DST_TYPE);

INLINE uint2 divide_xy(uint2 n, Extent divisors) { return divide_by_sizes((uint4)(n, 0, 0), divisors).xy; }

// Whether `at` is the first of the largest pixels in the window at `corner`.
INLINE bool is_max(ConstBytes image, Strides strides, uint2 image_size, uint4 at, uint2 corner, uint2 window_size) {
    float maximum = -FLT_MAX;
    bool is_own = false;
    for (uint down = 0; down < window_size.y; down++) {
        for (uint across = 0; across < window_size.x; across++) {
            const uint x = corner.x + across, y = corner.y + down;
            if (x >= image_size.x || y >= image_size.y) continue;
            const float value = load_element(image + element_offset((uint4)(x, y, at.zw), strides), IMAGE_TYPE);
            if (value > maximum) {
                maximum = value;
                is_own = x == at.x && y == at.y;
            }
        }
    }
    return is_own;
}

// Each `uint2` is across and down.
KERNEL col2im(SRC(src), uint2 n_windows,
              OPTIONAL_SRC(image), // what the pooling read
              uint2 image_size, uint2 window_size, uint2 padding,
              Extent stride,   // (across, down, 1, 1)
              Extent dilation, // likewise
              DST(dst), REGION) {
    COORDINATES_OR_RETURN(at);
    const uint2 pixel = at.xy + padding;
    const uint2 window_step = sizes_of(stride).xy, tap_step = sizes_of(dilation).xy;

    // The first window that reaches the pixel, and the first that starts after it. On an H100, a loop that counted down
    // from the last until it wrapped round gave wrong sums wherever windows overlapped.
    const uint2 span = (window_size - 1) * tap_step;
    const uint2 first = select((uint2)0, divide_xy(pixel - span - 1, stride) + 1, pixel > span);
    const uint2 end = min(divide_xy(pixel, stride) + 1, n_windows);

    float sum = 0;
    for (uint y = first.y; y < end.y; y++) {
        for (uint x = first.x; x < end.x; x++) {
            const uint2 in_window = pixel - (uint2)(x, y) * window_step;
            const uint2 tap = divide_xy(in_window, dilation);
            const bool is_between_taps = tap.x * tap_step.x != in_window.x || tap.y * tap_step.y != in_window.y;
            if (is_between_taps) continue;
            if (SOURCE == FROM_MAX_POOL_GRADIENT &&
                !is_max(image, image_strides, image_size, at, at.xy - in_window, window_size))
                continue;
            const uint tap_index = (at.z * window_size.y + tap.y) * window_size.x + tap.x;
            const uint4 from = SOURCE == FROM_PATCHES ? (uint4)(tap_index, x, y, at.w) : (uint4)(x, y, at.zw);
            sum += load_element(src + element_offset(from, src_strides), SRC_TYPE);
        }
    }
    if (SOURCE == FROM_AVG_POOL_GRADIENT) sum /= (float)window_size.x * window_size.y;
    store_element(dst + element_offset(at, dst_strides), DST_TYPE, sum);
}
