// What a quantized format builds on. Its file defines, before it includes this one:
//   BLOCK_VALUES, BLOCK_BYTES   the size of ggml's block
//   FIELDS(F)                   F(type, name, byte offset, count) for each field, covering the block
//   SCALE_PER_HALF, HAS_OFFSET  whether a unit's halves have their own scales, and whether offsets are used
// and after it `Unit unpack(Block, uint unit)`, which reads the fields through `load_NAME(block, index)`.
//
// In the reordered layout, the 16 rows of a strip take turns field by field, so that 16 lanes with a row each read
// neighbouring, aligned bytes: what ggml keeps at byte `o` of a block lies at `16 * o + row * sizeof(field)` of a tile.
#ifndef BLOCK_H
#define BLOCK_H
#include "common/tensor.h"

#define STRIP_ROWS 16
#define SUB_BLOCK_VALUES 32
#define SUB_BLOCKS (BLOCK_VALUES / SUB_BLOCK_VALUES)
#define EACH_BYTE 0x01010101u

// 32 consecutive values as signed bytes. In each half, value = scale * byte + offset.
typedef struct {
    uint4 low, high;
    float2 scale, offset;
} SubBlock;

typedef struct {
    ConstBytes start; // of the block, or of its tile
    uint strip_row;
    bool reordered;
} Block;

INLINE Block first_block(ConstBytes matrix, ulong row_bytes, uint row, bool reordered) {
    const uint strip_row = reordered ? row % STRIP_ROWS : 0;
    return (Block){matrix + (row - strip_row) * row_bytes, strip_row, reordered};
}

INLINE ConstBytes field_address(Block block, uint offset, uint size) {
    return block.start + (block.reordered ? STRIP_ROWS * offset + block.strip_row * size : offset);
}

// The alignment that a field has in every block of ggml's layout.
#define PLAIN_ALIGNMENT(offset) ((BLOCK_BYTES | (offset) | 16) & -(BLOCK_BYTES | (offset) | 16))

// Misaligned fields come from the aligned words that hold them; no word outside the field is touched.
INLINE uint shifted_word(ConstBytes at, uint index) {
    const uint skew = (size_t)at % 4;
    global const uint *words = (global const uint *)(at - skew) + index;
    return upsample(words[skew != 0], words[0]) >> 8 * skew;
}

INLINE uchar read_uchar(ConstBytes at, uint alignment) { return *at; }
INLINE ushort read_ushort(ConstBytes at, uint alignment) {
    return alignment >= 2 ? *(global const ushort *)at : upsample(at[1], at[0]);
}
INLINE uint read_uint(ConstBytes at, uint alignment) {
    return alignment >= 4 ? *(global const uint *)at : shifted_word(at, 0);
}
INLINE uint2 read_uint2(ConstBytes at, uint alignment) {
    return alignment >= 8 ? *(global const uint2 *)at : (uint2)(read_uint(at, alignment), read_uint(at + 4, alignment));
}
INLINE uint4 read_uint4(ConstBytes at, uint alignment) {
    if (alignment >= 16) return *(global const uint4 *)at;
    if (alignment >= 4) return (uint4)(read_uint2(at, alignment), read_uint2(at + 8, alignment));
    const uint skew = (size_t)at % 4;
    global const uint *words = (global const uint *)(at - skew);
    const uint4 first = vload4(0, words), next = (uint4)(first.yzw, words[skew ? 4 : 3]);
    return first >> 8 * skew | next << 1 << (31 - 8 * skew);
}

#define DEFINE_LOAD(type, name, offset, count)                                                                         \
    INLINE type load_##name(Block block, uint index) {                                                                 \
        const ConstBytes at = field_address(block, offset + index * (uint)sizeof(type), sizeof(type));               \
        return block.reordered ? *(global const type *)at : read_##type(at, PLAIN_ALIGNMENT(offset));                \
    }

// `width` bits of each byte, from bit `shift` on.
INLINE uint4 bits_of(uint4 bytes, uint shift, uint width) { return bytes >> shift & ((1 << width) - 1) * EACH_BYTE; }

// Bit i of the low 16 bits, as byte i.
INLINE uint4 spread_bits(uint bits) { return ((uint4)bits >> (uint4)(0, 4, 8, 12) & 15) * 0x00204081u & EACH_BYTE; }

INLINE uint byte_of(uint word, uint index) { return word >> 8 * index & 255; }
INLINE uint word_of(uint4 words, uint index) {
    const uint2 pair = index & 2 ? words.hi : words.lo;
    return index & 1 ? pair.y : pair.x;
}

INLINE float2 two_halves(uint bits) { return (float2)(half_to_float(bits), half_to_float(bits >> 16)); }

// A unit of unsigned `width`-bit numbers whose zero is the middle of their range. Moving them to the top of the byte
// and flipping the sign bit subtracts that middle in the instruction that masks them.
INLINE SubBlock centered_unit(uint4 low, uint4 high, uint width, float2 scale) {
    const uint spare = 8 - width;
    return (SubBlock){low << spare ^ 0x80 * EACH_BYTE, high << spare ^ 0x80 * EACH_BYTE, scale * (1.0f / (1 << spare)),
                  (float2)0};
}

INLINE uint4 look_up(uint4 indices, uint4 table) {
    return (uint4)(look_up_bytes(indices.x, table), look_up_bytes(indices.y, table), look_up_bytes(indices.z, table),
                   look_up_bytes(indices.w, table));
}

// A unit of 4-bit indices into a table of signed bytes.
INLINE SubBlock codebook_unit(uint4 nibbles, uint4 table, float scale) {
    return (SubBlock){look_up(bits_of(nibbles, 0, 4), table), look_up(bits_of(nibbles, 4, 4), table), (float2)scale,
                  (float2)0};
}

// The eight values from `first` on, which is a multiple of 8 and may count from the row's start.
INLINE float8 eight_of_unit(SubBlock unit, uint first) {
    const bool high = first & 16;
    const uint4 sixteen = high ? unit.high : unit.low;
    const float8 levels = convert_float8(as_char8(first & 8 ? sixteen.hi : sixteen.lo));
    return levels * (high ? unit.scale.y : unit.scale.x) + (high ? unit.offset.y : unit.offset.x);
}

#endif

// The rest is once for each format, of which `caches.h` has several.
INLINE Block later_block(Block block, uint count) {
    block.start += count * (block.reordered ? STRIP_ROWS * BLOCK_BYTES : BLOCK_BYTES);
    return block;
}

FIELDS(DEFINE_LOAD)
