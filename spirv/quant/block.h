// Where the fields of a quantized block are, in ggml's plain layout and in our reordered one.
//
// In the reordered layout, the 16 rows of a strip are interleaved field by field, so that 16 lanes with a row each read
// neighbouring, aligned bytes. The 16 blocks that lie one above the other form a tile, and what ggml keeps at byte `o`
// of a block lies at `16 * o + row * sizeof(field)` of the tile.
#ifndef BLOCK_H
#define BLOCK_H
#include "common/tensor.h"
#include "quant/sub_block.h"

EXPORT(STRIP_ROWS, 16);

typedef struct {
    ConstBytes start; // of the block, or of its tile
    uint strip_row;   // 0 in the plain layout
    bool reordered;
    bool is_streamed; // whether the launch reads reordered weights only once, as in decode
    // Whether the format's grid, if it has one, has been copied to `staged_grid`.
    bool is_grid_staged;
    local const uint *staged_grid;
} Block;

// The first block of a row.
INLINE Block first_block(ConstBytes matrix, ulong row_bytes, uint row, bool reordered) {
    const uint strip_row = reordered ? row % STRIP_ROWS : 0;
    return (Block){.start = matrix + (row - strip_row) * row_bytes, .strip_row = strip_row, .reordered = reordered};
}

INLINE Block skip_blocks(Block block, uint count, uint block_bytes) {
    block.start += count * (block.reordered ? STRIP_ROWS * block_bytes : block_bytes);
    return block;
}

INLINE ConstBytes field_address(Block block, uint offset, uint size) {
    return block.start + (block.reordered ? STRIP_ROWS * offset + block.strip_row * size : offset);
}

// The alignment that a field has in every block of ggml's layout.
#define PLAIN_ALIGNMENT(block_bytes, offset) (((block_bytes) | (offset) | 16) & -((block_bytes) | (offset) | 16))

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

// Defines `FORMAT_load_NAME(block, index)` for each of a format's fields.
#define DEFINE_LOADS(format) format##_FIELDS(DEFINE_LOAD)
#define DEFINE_LOAD(format, type, name, offset, count) \
    INLINE type format##_load_##name(Block block, uint index) { \
        const ConstBytes at = field_address(block, offset + index * (uint)sizeof(type), sizeof(type)); \
        if (!block.reordered) return read_##type(at, PLAIN_ALIGNMENT(format##_BLOCK_BYTES, offset)); \
        return block.is_streamed ? STREAM(type, at) : *(global const type *)at; \
    }

#endif
