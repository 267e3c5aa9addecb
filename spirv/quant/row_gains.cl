// A step of MUL_MAT and MUL_MAT_ID on the matrix units: finds the gain that fits each row of quantized weights into
// F16, as `common/f16_range.h` describes.
#include "common/f16_range.h"
#include "quant/format.h"
#include "quant/weights.h"

FORMATS(quantized);

// The neighbouring items that share a row, and take turns at its blocks.
EXPORT(ROW_ITEMS, 8);

KERNEL row_gains(MIXED_WEIGHTS(weights), uint row_length,
                 global uchar *gains, // contiguous, with the biased exponent of each row's gain
                 Extent extent        // (ROW_ITEMS, the weights' other three sizes)
) {
    const uint4 at = unravel(global_id(), extent);
    // Items past the end cannot return, since every lane takes part in the shuffles.
    const bool is_inside = !is_past_end(at, extent);
    const ConstBytes matrix = weights + at.z * weights_strides.z + at.w * weights_strides.w;
    const Block row = first_block(matrix, weights_strides.y, at.y, at.y < weights_reordered_rows);

    float bound = 0;
    for (uint block = at.x; is_inside && block < row_length / BLOCK_VALUES; block += ROW_ITEMS) {
        FOR_EACH(i, SUB_BLOCKS) {
            const SubBlock sub_block = unpack(nth_block(row, block), i);
            bound = fmax(bound, sub_block_bound(sub_block.scale, sub_block.offset));
        }
    }
    UNROLL for (uint mask = 1; mask < ROW_ITEMS; mask *= 2) bound = fmax(bound, shuffle_xor(bound, mask));
    if (is_inside && at.x == 0) gains[global_id() / ROW_ITEMS] = as_uint(f16_gain(bound)) >> 23;
}
