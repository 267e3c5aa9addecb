// A step of MUL_MAT and MUL_MAT_ID with quantized weights: quantizes src1. An item takes four values.
#include "quant/q8_1.h"

CONSTANT(Type, SRC_TYPE);
CONSTANT(Bool, VECTORIZED);

KERNEL quantize_q8_1(SRC(src),
                     Extent extent, // of src, with dimension 0 in vectors of four
                     Q8_1_OUTPUT) {
    const uint item = global_id();
    const uint4 at = unravel(item, extent);
    // Items past the end cannot return, since every lane takes part in the shuffles.
    const bool is_inside = !is_past_end(at, extent);
    float4 values = 0;
    if (is_inside) {
        const ConstBytes first = src + row_offset(at, src_strides) + 4 * at.x * src_strides.x;
        values = load_vector(first, SRC_TYPE, VECTORIZED);
        if (!VECTORIZED)
            values.yzw = (float3)(load_element(first + src_strides.x, SRC_TYPE),
                                  load_element(first + 2 * src_strides.x, SRC_TYPE),
                                  load_element(first + 3 * src_strides.x, SRC_TYPE));
    }
    store_q8_1(DST_Q8_1, item / (Q8_1_VALUES / 4), values, is_inside);
}
