// The form that every quantized format unpacks to, and the bit operations that get it there. They work on 16 bytes at
// a time, four to a word.
#ifndef SUB_BLOCK_H
#define SUB_BLOCK_H
#include "common/device.h"

EXPORT(SUB_BLOCK_VALUES, 32);
// A byte's value times this is that value in all four bytes of a word.
#define EACH_BYTE 0x01010101u

// 32 consecutive values of a block. In each half, value = scale * quant + offset.
typedef struct {
    uint4 low, high;      // the quants of each half, as signed bytes
    float2 scale, offset; // `x` for the low half, and `y` for the high
} SubBlock;

// The eight values from `first` on, which is a multiple of 8 and may count from the row's start.
INLINE float8 dequantize8(SubBlock sub_block, uint first) {
    const bool high = first & 16;
    const uint4 bytes = high ? sub_block.high : sub_block.low;
    const float8 quants = convert_float8(as_char8(first & 8 ? bytes.hi : bytes.lo));
    return quants * (high ? sub_block.scale.y : sub_block.scale.x) + (high ? sub_block.offset.y : sub_block.offset.x);
}

// `width` bits of each byte, from bit `shift` on.
INLINE uint4 bits_of(uint4 bytes, uint shift, uint width) { return bytes >> shift & ((1 << width) - 1) * EACH_BYTE; }

// Swaps the bits under `mask` with those that are `distance` higher.
INLINE uint swap_bits(uint bits, uint mask, uint distance) {
    const uint differences = (bits ^ bits >> distance) & mask;
    return bits ^ differences ^ differences << distance;
}

// Bit i of the word, as byte i. Two swaps bring each four neighbouring bits to the same place in four bytes.
INLINE uint8 spread_bits(uint bits) {
    const uint transposed = swap_bits(swap_bits(bits, 0x00aa00aa, 7), 0x0000cccc, 14);
    return (uint8)transposed >> (uint8)(0, 4, 1, 5, 2, 6, 3, 7) & EACH_BYTE;
}

INLINE uint byte_of(uint word, uint index) { return word >> 8 * index & 255; }
INLINE uint word_of(uint4 words, uint index) {
    const uint2 pair = index & 2 ? words.hi : words.lo;
    return index & 1 ? pair.y : pair.x;
}

typedef struct {
    float scale, min;
} ScaleAndMin;

// From ggml's `dm`, which is two half floats.
INLINE ScaleAndMin scale_and_min(uint dm) { return (ScaleAndMin){half_to_float(dm), half_to_float(dm >> 16)}; }

// From unsigned `width`-bit quants whose zero is the middle of their range. Moving them to the top of the byte and
// flipping the sign bit subtracts that middle in the instruction that masks them.
INLINE SubBlock centered_sub_block(uint4 low, uint4 high, uint width, float2 scale) {
    const uint spare = 8 - width;
    return (SubBlock){low << spare ^ 0x80 * EACH_BYTE, high << spare ^ 0x80 * EACH_BYTE, scale * (1.0f / (1 << spare)),
                      (float2)0};
}

// From 4-bit indices into a codebook of 16 signed bytes.
INLINE SubBlock codebook_sub_block(uint4 nibbles, uint4 codebook, float scale) {
    const uint8 quants = look_up_nibbles(nibbles, codebook);
    return (SubBlock){quants.lo, quants.hi, (float2)scale, (float2)0};
}

#endif
