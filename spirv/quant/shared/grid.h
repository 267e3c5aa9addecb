// What the IQ1, IQ2 and IQ3 formats share: each four or eight values are a point of GRID, which comes first.
#ifndef GRID_H
#define GRID_H

INLINE uint grid_word(uint index) { return GRID[index]; }

INLINE uint4 words_at(uint4 indices) {
    return (uint4)(grid_word(indices.x), grid_word(indices.y), grid_word(indices.z), grid_word(indices.w));
}

// Two points of eight magnitudes.
INLINE uint4 eights_at(uint2 points) { return words_at(2 * points.xxyy + (uint4)(0, 1, 0, 1)); }

// Two points of eight trits, as eight times their value, shifted by one: down where `is_down` is 1.
INLINE uint4 trits_at(uint2 points, uint2 is_down) {
    const uint2 words = (uint2)(grid_word(points.x), grid_word(points.y)), bias = (0x79 - 2 * is_down) * EACH_BYTE;
    return (((uint4)(words << 3, words >> 1).xzyw & 0x18 * EACH_BYTE) + bias.xxyy) ^ 0x80 * EACH_BYTE;
}

INLINE uint4 bytes_of(uint word) { return (uint4)word >> (uint4)(0, 8, 16, 24) & 255; }
INLINE uint byte_of_eight(uint2 words, uint index) { return byte_of(index & 4 ? words.y : words.x, index % 4); }

// Negates the bytes whose bit is set among the low 16. No magnitude is zero, so nothing carries.
INLINE uint4 with_signs(uint4 magnitudes, uint signs) {
    const uint4 ones = spread_bits(signs);
    return (magnitudes ^ (ones << 8) - ones) + ones;
}

// Four bytes of seven signs get the eighth, which makes the number of minuses even.
INLINE uint with_parity(uint sevens) {
    uint parity = sevens ^ (sevens << 4 & 0xf0 * EACH_BYTE);
    parity ^= parity << 2 & 0xc0 * EACH_BYTE;
    return sevens | ((parity ^ parity << 1) & 0x80 * EACH_BYTE);
}

// The same from the low 28 bits.
INLINE uint packed_signs(uint bits) {
    return with_parity((bits & 0x7f) | (bits << 1 & 0x7f00) | (bits << 2 & 0x7f0000) | (bits << 3 & 0x7f000000));
}

INLINE float2 odd_scale(float scale, uint2 steps) { return scale * convert_float2(2 * steps + 1); }

INLINE SubBlock signed_unit(uint4 low, uint4 high, uint signs, float2 scale) {
    return (SubBlock){with_signs(low, signs), with_signs(high, signs >> 16), scale, (float2)0};
}

#endif
