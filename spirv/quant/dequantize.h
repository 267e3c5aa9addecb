// Reads rows as floats, whichever format the module is built for. Without FORMAT, the rows are floats of the given
// type.
#ifndef DEQUANTIZE_H
#define DEQUANTIZE_H
#include "quant/format.h"

#ifdef FORMAT

typedef Block Row;

INLINE Row matrix_row(ConstBytes matrix, Strides strides, uint row, bool reordered) {
    return first_block(matrix, strides.y, row, reordered);
}

// Values `first` to `first + 7`, where `first` is a multiple of 8 below `length`.
INLINE float8 row_values(Row row, uint first, uint length, Type type, bool vectorized) {
    return dequantize8(unpack(nth_block(row, first / BLOCK_VALUES), first % BLOCK_VALUES / SUB_BLOCK_VALUES), first);
}

#else

typedef struct {
    ConstBytes start;
    ulong step; // bytes between neighbouring values
} Row;

INLINE Row matrix_row(ConstBytes matrix, Strides strides, uint row, bool reordered) {
    return (Row){matrix + row * strides.y, strides.x};
}

INLINE float8 row_values(Row row, uint first, uint length, Type type, bool vectorized) {
    return load8(row.start, row.step, first, length, type, vectorized);
}

#endif
#endif
