// Reads rows as floats: those that `ids` names if INDEXED, else all in order. An item takes eight values.
#include "constants.h"
FORMATS(float, quantized);
#include "common/region.h"
#include "quant/dequantize.h"

// size: values in a row, and the source's rows
KERNEL get_rows(ConstBytes restrict source, Strides source_strides, uint reordered_rows, ConstBytes restrict ids, Strides id_strides,
                Bytes target, Strides target_strides, uint2 size, REGION) {
    COORDINATES_OR_RETURN(at);
    const uint index = INDEXED ? *(global const uint *)(ids + row_offset(at, id_strides)) : at.y;
    const uint first = 8 * at.x;
    const ConstBytes matrix = source + at.z * source_strides.z + at.w * source_strides.w;

    float8 values = NAN;
    if (index < size.y)
        values = row_values(matrix_row(matrix, source_strides, index, index < reordered_rows), first, size.x,
                            SOURCE_TYPE, SOURCE_WIDE);

    target += row_offset(at, target_strides) + first * target_strides.x;
    if (SECOND_WIDE) {
        store_vector(target, TARGET_TYPE, true, values.lo);
        store_vector(target + 4 * target_strides.x, TARGET_TYPE, true, values.hi);
        return;
    }
    const float each[8] = {values.s0, values.s1, values.s2, values.s3, values.s4, values.s5, values.s6, values.s7};
    UNROLL for (uint i = 0; i < 8; i++) {
        if (first + i < size.x) store_element(target + i * target_strides.x, TARGET_TYPE, each[i]);
    }
}
