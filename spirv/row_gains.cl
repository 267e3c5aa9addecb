// Finds the gain that fits each row of quantized weights into half floats, and stores its exponent in a byte.
// ROW_ITEMS neighbouring items take turns at a row's blocks; `extent` is (ROW_ITEMS, the other three sizes).
#include "constants.h"
FORMATS(quantized);
#include "common/f16_range.h"
#include "quant/dequantize.h"

#define ROW_ITEMS 8

KERNEL row_gains(ConstBytes restrict weights, Strides strides, uint reordered_rows, uint length, global uchar *gains,
                 Extent extent) {
    const uint4 at = unravel(global_id(), extent);
    const bool is_inside = at.w < extent.s3;
    const Row row = matrix_row(weights + at.z * strides.z + at.w * strides.w, strides, at.y, at.y < reordered_rows);

    float peak = 0;
    for (uint block = at.x; is_inside && block < length / BLOCK_VALUES; block += ROW_ITEMS) FOR_EACH(i, SUB_BLOCKS) {
        const SubBlock unit = unpack(nth_block(row, block), i);
        peak = fmax(peak, sub_block_bound(unit.scale, unit.offset));
    }
    UNROLL for (uint mask = 1; mask < ROW_ITEMS; mask *= 2) peak = fmax(peak, shuffle_xor(peak, mask));
    if (is_inside && at.x == 0) gains[global_id() / ROW_ITEMS] = as_uint(f16_gain(peak)) >> 23;
}
