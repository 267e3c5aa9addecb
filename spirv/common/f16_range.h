// The matrix units multiply half floats, whose range is narrow. So values are first multiplied by a gain that suits
// their size, and the sums are divided by it. A gain is a power of two, which rounds nothing.
#ifndef F16_RANGE_H
#define F16_RANGE_H
#include "common/device.h"

#define F16_MAX 65504.0f

INLINE float inverse_power(float power_of_two) { return as_float((254u << 23) - as_uint(power_of_two)); }

// The gain that brings `abs_max` to between 2^13 and 2^14.
INLINE float f16_gain(float abs_max) { return as_float((267u - clamp(as_uint(abs_max) >> 23, 14u, 254u)) << 23); }

// No value of a quantized sub-block with these scales and offsets is larger.
INLINE float sub_block_bound(float2 scale, float2 offset) {
    const float2 bounds = fma(fabs(scale), 128, fabs(offset));
    return fmax(bounds.x, bounds.y);
}

#endif
