// An item's share of a row in `mat_vec`, in the current format. Included once for each format.
#include "matmul/vec_dot.h"

INLINE void add_block(float *sums, Block row, uint index, global const BlockQ8_1 *activations, uint units) {
    const uint batch = CONST_MIN(SUB_BLOCKS, DEPTH);
    NO_UNROLL for (uint turn = 0; turn < SUB_BLOCKS / batch; turn++) FOR_EACH(step, batch) {
        const uint unit = turn * batch + step;
        const SubBlock unpacked = unpack(later_block(row, index), unit);
        FOR_EACH(column, COLUMNS) {
            global const BlockQ8_1 *own = activations + (column * units + index * SUB_BLOCKS + turn * batch);
            sums[column] = add_unit_product(unpacked, own[step], sums[column]);
        }
    }
}

// Adds every ROW_SLICES-th block from `index` on, of a row of `length` values.
INLINE void add_slice(float *sums, Block row, uint index, uint length, global const BlockQ8_1 *activations) {
    const uint blocks = length / BLOCK_VALUES, units = length / SUB_BLOCK_VALUES, at_once = DEPTH / SUB_BLOCKS;
    NO_UNROLL for (; at_once > 1 && index + (at_once - 1) * ROW_SLICES < blocks; index += at_once * ROW_SLICES) {
        FOR_EACH(step, at_once) add_block(sums, row, index + step * ROW_SLICES, activations, units);
    }
    NO_UNROLL for (; index < blocks; index += ROW_SLICES) add_block(sums, row, index, activations, units);
}
