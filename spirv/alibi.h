// ALiBi scales the mask by a slope for each head.
#ifndef ALIBI_H
#define ALIBI_H
#include "device.h"

// `alibi` is the largest power of two up to the number of heads, and the maximum bias divided by it.
INLINE float alibi_slope(float2 alibi, uint head) {
    return exp2(-alibi.y * (head < alibi.x ? head + 1.0f : head - alibi.x + 0.5f));
}

#endif
