// An item's share of a row of weights in `mul_mat_vec_q`, times a few columns of quantized src1.
#ifndef ROW_SLICE_H
#define ROW_SLICE_H
#include "matmul/vec_dot.h"
#include "quant/format_by_type.h"

#ifdef IN_INTEGER_XMX
#define USES_XMX 1
BUILT_PER_MATRIX_WIDTH;
#ifdef NVIDIA
#include "matmul/mma_dot.h"
#else
#include "matmul/xmx_dot.h"
#endif
#else
#define USES_XMX 0
#endif

EXPORT(MAX_LOADS, 8);

// These must be known when the kernel is compiled.
typedef struct {
    Type type;
    uint n_columns;
    uint n_slices; // of the row
    uint unroll;   // sub-blocks in one iteration
    bool float_dot;
} Slicing;

// Adds `count` of the slice's blocks. `column_stride` counts blocks of `src1`. With XMX, that is in tiles.
INLINE void add_blocks(Slicing slicing, float *sums, Block row, uint first_block, uint count,
                       global const BlockQ8_1 *src1, uint column_stride) {
    const Format format = format_of(slicing.type);
    const uint sub_blocks = format.block_values / SUB_BLOCK_VALUES, batch = CONST_MIN(sub_blocks, slicing.unroll);
    NO_UNROLL for (uint turn = 0; turn < sub_blocks / batch; turn++) {
#if USES_XMX
        // Intel's compiler neither starts nor merges loads of weights across a block read, so those all come first.
        LoadedTile tiles[MAX_LOADS][2];
        FOR_EACH(i, count) {
            const uint first = (first_block + i * slicing.n_slices) * sub_blocks + turn * batch;
            FOR_EACH(step, batch)
                FOR_EACH(t, slicing.n_columns / 8) {
                    global const TileQ8_1 *own = (global const TileQ8_1 *)src1 + (t * column_stride + first);
                    tiles[i * batch + step][t] = load_q8_1_tile(own + step);
                }
        }
#endif
        FOR_EACH(i, count) {
            const uint block = first_block + i * slicing.n_slices;
            FOR_EACH(step, batch) {
                const SubBlock weights = unpack_in_row(slicing.type, row, block, turn * batch + step);
#if USES_XMX
                add_xmx_dots(format, weights, tiles[i * batch + step], sums, slicing.n_columns / 8);
#else
                FOR_EACH(column, slicing.n_columns) {
                    global const BlockQ8_1 *own = src1 + (column * column_stride + block * sub_blocks + turn * batch);
                    sums[column] = add_vec_dot(format, weights, own[step], sums[column], slicing.float_dot);
                }
#endif
            }
        }
    }
}

// Adds every `n_slices`-th block from `block` on, of a row of `length` values.
INLINE void add_slice(Slicing slicing, float *sums, Block row, uint block, uint length, global const BlockQ8_1 *src1) {
    const uint block_values = format_of(slicing.type).block_values, stride = slicing.n_slices;
    const uint n_blocks = length / block_values, column_stride = length / SUB_BLOCK_VALUES;
    const uint at_once = slicing.unroll / (block_values / SUB_BLOCK_VALUES);
    NO_UNROLL for (; at_once > 1 && block + (at_once - 1) * stride < n_blocks; block += at_once * stride) {
        add_blocks(slicing, sums, row, block, at_once, src1, column_stride);
    }
    NO_UNROLL for (; block < n_blocks; block += stride) add_blocks(slicing, sums, row, block, 1, src1, column_stride);
#if USES_XMX && defined NVIDIA
    return_sums_to_rows(sums, slicing.n_columns / 8);
#endif
}

#endif
