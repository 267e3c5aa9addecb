// Quantized weights times 1 to 8 quantized columns. An item takes one slice of one row's blocks.
//
// Interleaved: a group has the 16 rows of a strip. Neighbouring lanes hold neighbouring rows, so weight loads are
// contiguous and all lanes want the same activation. The slices meet in local memory.
// Plain: a sub-group has one row, its lanes hold neighbouring blocks, and a sub-group reduction adds them.
// Formats: quantized
#include "activation.h"
#include "product.h"

#define MAX_COLUMNS 8

KERNEL mat_vec(PRODUCT_PARAMETERS) {
    local float parts[MAX_COLUMNS][MAX_GROUP];

    const Matrices matrices = LOCATE_MATRICES();
    const uint slices = INTERLEAVED ? GROUP_SIZE / STRIP_ROWS : SUB_GROUP;
    const uint slice = INTERLEAVED ? ITEM / STRIP_ROWS : LANE;
    const uint row = (uint)get_group_id(0) * (GROUP_SIZE / slices) + (INTERLEAVED ? ITEM % STRIP_ROWS : ITEM / SUB_GROUP);
    const Block first = first_block(weights + matrices.weights, weight_strides.y, min(row, size.y - 1), INTERLEAVED);
    global const Activation *activations = (global const Activation *)(input + matrices.input);
    const uint blocks = matrices.has_expert ? size.x / BLOCK_VALUES : 0, units = size.x / UNIT_VALUES;

    float sums[MAX_COLUMNS] = {0};
#if BLOCK_UNITS == 1
#pragma unroll 4
#endif
    for (uint index = slice; index < blocks; index += slices) {
        const Block block = later_block(first, index);
        UNROLL for (uint unit = 0; unit < BLOCK_UNITS; unit++) {
            const Unit unpacked = unpack(block, unit);
            FOR_EACH(column, COLUMNS, MAX_COLUMNS) {
                global const Activation *block_input = activations + (column * units + index * BLOCK_UNITS);
                sums[column] = add_unit_product(unpacked, block_input[unit], sums[column]);
            }
        }
    }

    result += matrices.result + row;
    if (!INTERLEAVED) {
        FOR_EACH(column, COLUMNS, MAX_COLUMNS) {
            const float sum = lane_sum(sums[column]);
            if (slice == 0 && row < size.y) result[(ulong)column * size.w] = sum;
        }
        return;
    }
    FOR_EACH(column, COLUMNS, MAX_COLUMNS) parts[column][ITEM] = sums[column];
    barrier(CLK_LOCAL_MEM_FENCE);
    for (uint column = slice; column < COLUMNS && row < size.y; column += slices) {
        float sum = 0;
        FOR_EACH(part, slices, MAX_GROUP / STRIP_ROWS) sum += parts[column][part * STRIP_ROWS + ITEM % STRIP_ROWS];
        result[(ulong)column * size.w] = sum;
    }
}
