// ALiBi scales the mask by a slope for each head.
#ifndef ALIBI_H
#define ALIBI_H
#include "common/device.h"

// The parameters: the largest power of two up to the number of heads, and ggml's `max_bias` divided by that.
#define ALIBI GROUP(Alibi, alibi, float alibi_heads, float alibi_step)

INLINE float alibi_slope(float heads, float step, uint head) {
    return exp2(-step * (head < heads ? head + 1.0f : head - heads + 0.5f));
}

#endif
