// Quantizes a product's input. An item takes four values; `extent` counts such fours.
#include "activation.h"

KERNEL quantize(Source input, Strides strides, Extent extent, global Activation *activations) {
    const uint item = global_item();
    const uint4 at = unravel(item, extent);
    const bool wanted = at.w < extent.s3;
    float4 values = 0;
    if (wanted) {
        const SharedSource first = input + row_offset(at, strides) + 4 * at.x * strides.x;
        values = load_run(first, SOURCE_TYPE, SOURCE_WIDE);
        if (!SOURCE_WIDE)
            values.yzw = (float3)(load_element(first + strides.x, SOURCE_TYPE),
                                  load_element(first + 2 * strides.x, SOURCE_TYPE),
                                  load_element(first + 3 * strides.x, SOURCE_TYPE));
    }
    store_activation(activations + item / 8, values, wanted);
}
