// Lays each patch of an image out as a row, so that a convolution becomes a product. An item takes one value.
#include "tensor.h"

// extent: (values in a patch, patches across, patches down, images)
// patch:  (width, height, channels, 1)
KERNEL im2col(Source image, Strides image_strides, uint2 image_size, Target target, Extent extent, Extent patch,
              int2 stride, int2 padding, int2 dilation) {
    const uint4 at = unravel(global_item(), extent);
    if (at.w >= extent.s3) return;
    const uint4 tap = unravel(at.x, patch);
    const uint2 pixel = as_uint2(as_int2(at.yz) * stride + as_int2(tap.xy) * dilation - padding);
    float value = 0;
    if (pixel.x < image_size.x && pixel.y < image_size.y)
        value = load_element(image + element_offset((uint4)(pixel, tap.z, at.w), image_strides), SOURCE_TYPE);
    store_element(target + (ulong)global_item() * type_size(TARGET_TYPE), TARGET_TYPE, value);
}
