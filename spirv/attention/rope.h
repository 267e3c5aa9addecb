// The angles of rotary position embedding. The elements of a head form pairs, and each pair is turned as a vector in
// the plane, by an angle that grows with the token's position.
#ifndef ROPE_H
#define ROPE_H
#include "common/device.h"

// With ggml's numbers. The last three give a token four positions, and have the bit of ROPE_MROPE.
typedef enum { ROPE_NORMAL = 0, ROPE_NEOX = 2, ROPE_MROPE = 8, ROPE_VISION = 24, ROPE_IMROPE = 40 } RopeType;

CONSTANT(RopeType, ROPE_TYPE);
CONSTANT(Bool, HAS_FREQ_FACTORS);

typedef struct {
    uint first_pair, n_pairs; // the pairs of a head that are rotated
    global const int *positions;
    global const float *freq_factors; // one for each rotated pair
    float theta_scale;                // the ratio between the frequencies of neighbouring pairs
    float freq_scale;
    float cos_factor, sin_factor;
    float yarn_start, yarn_slope; // the pair at which YaRN's ramp starts, and 1 / the ramp's length
    float ext_factor;             // the ramp's height
    uint4 sections;               // how many pairs each of a token's four positions turns
} Rotation;

// A `Rotation` as a kernel's parameters, and the way to put it together from them.
#define ROTATION \
    GROUP(Rotation, rotation, uint first_pair, uint n_pairs, NULLABLE global const int *restrict positions, \
          NULLABLE global const float *restrict freq_factors, float theta_scale, float freq_scale, float cos_factor, \
          float sin_factor, float yarn_start, float yarn_slope, float ext_factor, uint4 sections)
#define ROTATION_FROM_PARAMETERS \
    {first_pair, n_pairs,    positions,  freq_factors, theta_scale, freq_scale, \
     cos_factor, sin_factor, yarn_start, yarn_slope,   ext_factor,  sections}

INLINE bool is_rotated(Rotation rotation, uint pair) { return pair - rotation.first_pair < rotation.n_pairs; }

// The indices of a pair's two elements in their head. All types but ROPE_NORMAL pair the first half of the rotated
// elements with the second.
INLINE uint2 pair_elements(Rotation rotation, uint pair) {
    const bool are_apart = ROPE_TYPE != ROPE_NORMAL && is_rotated(rotation, pair);
    return are_apart ? rotation.first_pair + pair + (uint2)(0, rotation.n_pairs) : 2 * pair + (uint2)(0, 1);
}

// The scaled cosine and sine of a rotated pair's angle.
INLINE float2 phase_of_pair(Rotation rotation, uint pair, uint token, uint n_tokens) {
    const uint index = pair - rotation.first_pair;
    uint axis = 0, power = index;
    if (ROPE_TYPE & ROPE_MROPE) {
        const uint4 sections = rotation.sections;
        const uint4 starts = (uint4)(0, sections.x, sections.x + sections.y, sections.x + sections.y + sections.z);
        const uint sector = index % (starts.w + sections.w);
        if (ROPE_TYPE == ROPE_IMROPE) {
            // The first three axes take turns while their sections last. The fourth has the rest.
            const uint turn = sector % 3;
            axis = sector < 3 * (turn == 0 ? sections.x : turn == 1 ? sections.y : sections.z) ? turn : 3;
        } else {
            axis = (sector >= starts.y) + (sector >= starts.z) + (sector >= starts.w);
        }
        // For images, each section starts again from the highest frequency.
        if (ROPE_TYPE == ROPE_VISION)
            power = sector - (axis == 0 ? 0 : axis == 1 ? starts.y : axis == 2 ? starts.z : starts.w);
    }
    float angle = rotation.positions[axis * n_tokens + token] * pown(rotation.theta_scale, (int)power);
    if (HAS_FREQ_FACTORS) angle /= rotation.freq_factors[index];
    const float ramp =
        (1 - clamp((index - rotation.yarn_start) * rotation.yarn_slope, 0.0f, 1.0f)) * rotation.ext_factor;
    angle *= mix(rotation.freq_scale, 1.0f, ramp);

    return (float2)(cos(angle), sin(angle)) * (float2)(rotation.cos_factor, rotation.sin_factor);
}

// A product of complex numbers.
INLINE float2 rotate_pair(float2 values, float2 phase) {
    return (float2)(values.x * phase.x - values.y * phase.y, values.x * phase.y + values.y * phase.x);
}

#endif
