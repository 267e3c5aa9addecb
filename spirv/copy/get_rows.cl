// GET_ROWS, and CPY, DUP and CONT out of a quantized type. It reads rows as floats: those that `ids` names, or without
// ids all of them in order. An id outside `src` gives a row of NaN.
#include "common/region.h"
#include "quant/dequantize.h"
#include "quant/weights.h"

FORMATS(float, quantized);
CONSTANT(Bool, HAS_IDS);
CONSTANT(Type, SRC_TYPE);
CONSTANT(Bool, SRC_VECTORIZED);
CONSTANT(Type, DST_TYPE);
CONSTANT(Bool, DST_VECTORIZED);

// The region is of `dst`, with dimension 0 in vectors of this many values.
EXPORT(ITEM_VALUES, 8);

KERNEL get_rows(MIXED_WEIGHTS(src),
                OPTIONAL_SRC(ids), // I32, with the coordinates of dst's rows
                DST(dst), uint row_length, uint n_src_rows, REGION) {
    COORDINATES_OR_RETURN(at);
    const uint src_row = HAS_IDS ? *(global const uint *)(ids + row_offset(at, ids_strides)) : at.y;
    const uint first = ITEM_VALUES * at.x;
    const ConstBytes matrix = src + at.z * src_strides.z + at.w * src_strides.w;

    float8 values = NAN;
    if (src_row < n_src_rows) {
        const Row row = matrix_row(matrix, src_strides, src_row, src_row < src_reordered_rows);
        values = row_values(row, first, row_length, SRC_TYPE, SRC_VECTORIZED);
    }

    dst += row_offset(at, dst_strides) + first * dst_strides.x;
    if (DST_VECTORIZED) {
        store_vector(dst, DST_TYPE, true, values.lo);
        store_vector(dst + 4 * dst_strides.x, DST_TYPE, true, values.hi);
        return;
    }
    const float each[] = {values.s0, values.s1, values.s2, values.s3, values.s4, values.s5, values.s6, values.s7};
    FOR_EACH(i, ITEM_VALUES) {
        if (first + i < row_length) store_element(dst + i * dst_strides.x, DST_TYPE, each[i]);
    }
}
