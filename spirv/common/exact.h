// Arithmetic that rounds as the CPU's does. A last bit decides which level a value is quantized to.
#ifndef EXACT_H
#define EXACT_H
#include "common/device.h"

// A product that the compiler cannot fuse with the sum that follows.
INLINE float times(float a, float b) { return fma(a, b, 0); }

// Zero if `b` is. A GPU's division may be off in the last bits.
INLINE float quotient(float a, float b) {
    const float estimate = a / b;
    return isfinite(estimate) ? fma(fma(-estimate, b, a), 1 / b, estimate) : 0;
}

INLINE float square_root(float value) {
    const float estimate = sqrt(value);
    return estimate > 0 ? fma(fma(-estimate, estimate, value), 0.5f / estimate, estimate) : 0;
}

#endif
