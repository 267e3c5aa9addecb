// ARANGE: evenly spaced numbers.
#include "common/tensor.h"

KERNEL arange(global float *dst, uint count, float start, float step) {
    const uint n = global_id();
    if (n < count) dst[n] = start + step * n;
}
