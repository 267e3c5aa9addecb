// An item's share of a row of weights in `mul_mat_vec_q`, times a few columns of quantized src1.
#ifndef ROW_SLICE_H
#define ROW_SLICE_H
#include "matmul/vec_dot.h"

// Only Intel's chips get the kernels that define IN_INTEGER_XMX.
#if defined(IN_INTEGER_XMX) && !defined(NVIDIA)
#define USES_XMX 1
#include "matmul/xmx_dot.h"
#else
#define USES_XMX 0
#endif

#ifdef USES_FORMAT
#include "quant/any_format.h"
#else
// A module that is built for one format needs no type.
#define OWN_FORMAT 0

INLINE Format format_of(Type type) { return FORMAT_OF(FORMAT); }

INLINE GridTable grid_of(Type type) { return GRID_TABLE; }

INLINE SubBlock unpack_in_row(Type type, Block row, uint block, uint sub_block) {
    return unpack(nth_block(row, block), sub_block);
}
#endif

EXPORT(MAX_LOADS, 8);

// All but the last of these must be known when the kernel is compiled.
typedef struct {
    Type type;
    uint n_columns;
    uint n_slices; // of the row
    uint unroll;   // sub-blocks in one iteration
    bool float_dot;
    uint n_present_columns; // with XMX, which takes whole eights of them
} Slicing;

// `column_stride` counts blocks of `src1`.
INLINE void add_block(Slicing slicing, float *sums, Block row, uint block, global const BlockQ8_1 *src1,
                      uint column_stride) {
    const Format format = format_of(slicing.type);
    const uint sub_blocks = format.block_values / SUB_BLOCK_VALUES, batch = CONST_MIN(sub_blocks, slicing.unroll);
    NO_UNROLL for (uint turn = 0; turn < sub_blocks / batch; turn++) {
#if USES_XMX
        // Neighbouring sub-blocks share most of their loads, which the compiler sees only if no 2D load lies between.
        BlocksQ8_1 blocks[MAX_LOADS];
        FOR_EACH(step, batch) {
            const uint sub_block = block * sub_blocks + turn * batch + step;
            blocks[step] = load_blocks(src1, column_stride, slicing.n_present_columns, sub_block, slicing.n_columns);
        }
#endif
        FOR_EACH(step, batch) {
            const SubBlock weights = unpack_in_row(slicing.type, row, block, turn * batch + step);
#if USES_XMX
            add_xmx_dots(format, weights, blocks[step], sums, slicing.n_columns);
#else
            FOR_EACH(column, slicing.n_columns) {
                global const BlockQ8_1 *own = src1 + (column * column_stride + block * sub_blocks + turn * batch);
                sums[column] = add_vec_dot(format, weights, own[step], sums[column], slicing.float_dot);
            }
#endif
        }
    }
}

// Adds every `n_slices`-th block from `block` on, of a row of `length` values.
INLINE void add_slice(Slicing slicing, float *sums, Block row, uint block, uint length, global const BlockQ8_1 *src1) {
    const uint block_values = format_of(slicing.type).block_values, stride = slicing.n_slices;
    const uint n_blocks = length / block_values, column_stride = length / SUB_BLOCK_VALUES;
    const uint at_once = slicing.unroll / (block_values / SUB_BLOCK_VALUES);
    NO_UNROLL for (; at_once > 1 && block + (at_once - 1) * stride < n_blocks; block += at_once * stride) {
        FOR_EACH(step, at_once) add_block(slicing, sums, row, block + step * stride, src1, column_stride);
    }
    NO_UNROLL for (; block < n_blocks; block += stride) add_block(slicing, sums, row, block, src1, column_stride);
}

#endif
