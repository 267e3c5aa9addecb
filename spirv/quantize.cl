// Quantizes a product's input. An item takes four values; `extent` counts such fours.
#include "constants.h"
#include "quant/q8_1.h"

KERNEL quantize(ConstBytes restrict input, Strides strides, Extent extent, global BlockQ8_1 *activations) {
    const uint item = global_id();
    const uint4 at = unravel(item, extent);
    const bool wanted = at.w < extent.s3;
    float4 values = 0;
    if (wanted) {
        const ConstBytes first = input + row_offset(at, strides) + 4 * at.x * strides.x;
        values = load_vector(first, SOURCE_TYPE, SOURCE_WIDE);
        if (!SOURCE_WIDE)
            values.yzw = (float3)(load_element(first + strides.x, SOURCE_TYPE),
                                  load_element(first + 2 * strides.x, SOURCE_TYPE),
                                  load_element(first + 3 * strides.x, SOURCE_TYPE));
    }
    store_q8_1(activations + item / 8, values, wanted);
}
