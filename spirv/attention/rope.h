// The angles of rotary position embedding. MODE is ggml's rope type.
#ifndef ROPE_H
#define ROPE_H
#include "common/device.h"

enum { ROPE_ADJACENT = 0, ROPE_SECTIONS = 8, ROPE_VISION = 24, ROPE_INTERLEAVED_SECTIONS = 40 };

// frequency: the ratio between neighbouring pairs, the interpolation scale, and the factors of cosine and sine
// yarn:      the pair at which YaRN's ramp starts, 1 / its length, and its weight
// sections:  the pairs that each of a token's four positions turns
#define ROTATION_PARAMETERS                                                                                            \
    global const int *restrict positions, global const float *restrict factors, float4 frequency, float4 yarn,         \
        uint4 sections
#define ROTATION_ARGUMENTS positions, factors, frequency, yarn, sections

// The scaled cosine and sine by which a pair turns.
INLINE float2 phase_of_pair(uint pair, uint token, uint tokens, ROTATION_PARAMETERS) {
    uint axis = 0, power = pair;
    if (MODE & ROPE_SECTIONS) {
        const uint4 starts = (uint4)(0, sections.x, sections.x + sections.y, sections.x + sections.y + sections.z);
        const uint place = pair % (starts.w + sections.w);
        if (MODE == ROPE_INTERLEAVED_SECTIONS) {
            const uint turn = place % 3;
            axis = place < 3 * (turn == 0 ? sections.x : turn == 1 ? sections.y : sections.z) ? turn : 3;
        } else {
            axis = (place >= starts.y) + (place >= starts.z) + (place >= starts.w);
        }
        // In the vision mode, each section starts again from the highest frequency.
        if (MODE == ROPE_VISION) power = place - (axis == 0 ? 0 : axis == 1 ? starts.y : axis == 2 ? starts.z : starts.w);
    }
    float angle = positions[axis * tokens + token] * pown(frequency.x, (int)power);
    if (HAS_SECOND) angle /= factors[pair];
    const float ramp = (1 - clamp((pair - yarn.x) * yarn.y, 0.0f, 1.0f)) * yarn.z;
    angle *= mix(frequency.y, 1.0f, ramp);

    return (float2)(cos(angle), sin(angle)) * frequency.zw;
}

INLINE float2 rotate_pair(float2 values, float2 phase) {
    return (float2)(values.x * phase.x - values.y * phase.y, values.x * phase.y + values.y * phase.x);
}

// The two elements of a head that make its pair number `index`. `span` is the first rotated pair and their number.
INLINE uint2 pair_elements(uint index, uint2 span) {
    const bool is_apart = MODE != ROPE_ADJACENT && index - span.x < span.y;
    return is_apart ? span.x + index + (uint2)(0, span.y) : 2 * index + (uint2)(0, 1);
}

#endif
