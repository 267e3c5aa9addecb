// The quantized format that the module is built for, if any, under names that are the same for all formats.
//
// Each file in formats/ is one format. All that it defines starts with the file's name, so a module may include any
// number of them. For q4_k.h:
//
//   q4_k_BLOCK_VALUES, q4_k_BLOCK_BYTES   the size of ggml's block
//   q4_k_SCALE_PER_HALF                   whether the halves of a sub-block may differ in scale or offset
//   q4_k_HAS_OFFSET                       whether a sub-block's offset may be other than zero
//   q4_k_FIELDS(F)                        F(q4_k, type, name, byte offset, count) for each field, covering the block
//   iq2_s_GRID                            only for a format with a grid: its table
//   q4_k_unpack(block, sub_block)         one sub-block of a block, in either layout
//   q4_k_quantize_block(floats, dst)      writes one block in ggml's layout
//
// Fields have ggml's names where they are ggml's: `d` for the block's scale, `dm` for its scale and minimum, `qs` for
// the quants, `qh` for their high bits. A function's `side` is 0 for the low half of a sub-block, and 1 for the high.
//
// `quantize_block` is compiled only for a kernel that defines WITH_ENCODER before it includes anything.
#ifndef FORMAT_H
#define FORMAT_H
#include "quant/block.h"

// For a kernel's FORMATS: the quantized types that llama.cpp offers for its KV cache. They quantize quickly.
#define COMMON_CACHE_FORMATS q4_0, q4_1, q5_0, q5_1, q8_0, iq4_nl

// What a format's file defines, as a value. A function that serves several formats in one module takes this, and the
// compiler folds it.
typedef struct {
    uint block_values, block_bytes;
    bool scale_per_half, has_offset;
} Format;

// Pastes two tokens after it has expanded them.
#define JOIN(prefix, suffix) JOIN_EXPANDED(prefix, suffix)
#define JOIN_EXPANDED(prefix, suffix) prefix##suffix

#define FORMAT_OF(name) \
    ((Format){JOIN(name, _BLOCK_VALUES), JOIN(name, _BLOCK_BYTES), JOIN(name, _SCALE_PER_HALF), \
              JOIN(name, _HAS_OFFSET)})

// A grid's table. Without a grid it has no words.
typedef struct {
    constant uint *words;
    uint n_words;
} GridTable;

#define MAX_GRID_WORDS 2048
#define GRID_TABLE_OF(name) ((GridTable){JOIN(name, _GRID), sizeof(JOIN(name, _GRID)) / 4})
#define NO_GRID_TABLE ((GridTable){0, 0})

// A gather from SLM costs a fraction of one from the caches, so matmuls copy the grid there. Every item must take part.
INLINE void stage_grid(local uint4 *slm, GridTable grid) {
    if (!grid.n_words) return;
    FOR_EACH(turn, (grid.n_words / 4 + GROUP_SIZE - 1) / GROUP_SIZE) {
        const uint vector = (turn * GROUP_SIZE + LOCAL_ID) % (grid.n_words / 4);
        slm[vector] = vload4(vector, grid.words);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
}

INLINE Block with_staged_grid(Block block, local const uint4 *slm) {
    block.is_grid_staged = true;
    block.staged_grid = (local const uint *)slm;
    return block;
}

#ifdef FORMAT
#include FORMAT_HEADER

#define BLOCK_VALUES JOIN(FORMAT, _BLOCK_VALUES)
#define BLOCK_BYTES JOIN(FORMAT, _BLOCK_BYTES)
#define SCALE_PER_HALF JOIN(FORMAT, _SCALE_PER_HALF)
#define HAS_OFFSET JOIN(FORMAT, _HAS_OFFSET)
#define FIELDS JOIN(FORMAT, _FIELDS)
#define SUB_BLOCKS (BLOCK_VALUES / SUB_BLOCK_VALUES)

// `row` is the row's first block.
INLINE Block nth_block(Block row, uint index) { return skip_blocks(row, index, BLOCK_BYTES); }

INLINE SubBlock unpack(Block block, uint sub_block) { return JOIN(FORMAT, _unpack)(block, sub_block); }

#ifdef WITH_ENCODER
INLINE void quantize_block(Floats src, Bytes dst) { JOIN(FORMAT, _quantize_block)(src, dst); }
#endif

#endif

// Of the module's own format.
#if defined FORMAT && defined GRID_H
#define GRID_TABLE GRID_TABLE_OF(FORMAT)
#define GRID_VECTORS ((uint)sizeof(JOIN(FORMAT, _GRID)) / 16)
#else
#define GRID_TABLE NO_GRID_TABLE
#define GRID_VECTORS 0
#endif

#endif
