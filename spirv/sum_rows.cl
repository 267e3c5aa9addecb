// The sum of each row, times `factor`. A group takes one row; `rows` is (1, the other three sizes).
#include "reduce.h"
#include "tensor.h"

KERNEL sum_rows(Source source, Strides strides, global float *sums, Extent rows, uint length, float factor) {
    local float slots[REDUCTION_SLOTS];
    source += row_offset(unravel(get_group_id(0), rows), strides);
    float sum = 0;
    for (uint i = ITEM; i < length; i += GROUP_SIZE) sum += load_element(source + i * strides.x, TYPE_F32);
    sum = group_sum(sum, slots);
    if (ITEM == 0) sums[get_group_id(0)] = sum * factor;
}
