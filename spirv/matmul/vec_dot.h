// A unit of the current format times an activation. Included once for each format.
#include "quant/q8_1.h"

INLINE float add_unit_product(SubBlock weights, BlockQ8_1 input, float sum) {
#if SCALE_PER_HALF
    const float low = FLOAT_DOT ? dot_sixteen_floats(weights.low, input.low) : dot_sixteen(weights.low, input.low, 0);
    const float high = FLOAT_DOT ? dot_sixteen_floats(weights.high, input.high) : dot_sixteen(weights.high, input.high, 0);
    sum = fma(fma(weights.scale.x, low, weights.scale.y * high), input.factors.x, sum);
    return HAS_OFFSET ? fma(weights.offset.x, input.factors.z, fma(weights.offset.y, input.factors.w, sum)) : sum;
#else
    const float whole = FLOAT_DOT ? dot_sixteen_floats(weights.low, input.low) + dot_sixteen_floats(weights.high, input.high)
                                  : dot_sixteen(weights.high, input.high, dot_sixteen(weights.low, input.low, 0));
    sum = fma(weights.scale.x * input.factors.x, whole, sum);
    return HAS_OFFSET ? fma(weights.offset.x, input.factors.y, sum) : sum;
#endif
}
