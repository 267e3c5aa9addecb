// SUM_ROWS, MEAN and SUM, and the first pass of CUMSUM. Each group writes one sum. The groups that share a row take
// turns at its chunks.
#include "common/reduce.h"
#include "common/row_chunks.h"

CONSTANT(Type, SRC_TYPE);
CONSTANT(Type, DST_TYPE);
CONSTANT(Bool, VECTORIZED);

KERNEL sum_rows(SRC(src),
                Bytes dst,    // contiguous, with a sum for each group
                float factor, // by which each sum is multiplied
                uint row_length,
                Extent groups // (the groups that share a row, src's other three sizes)
) {
    local float slots[REDUCTION_SLOTS];
    const uint4 at = unravel(get_group_id(0), groups);
    src += row_offset(at, src_strides);

    float4 sum = 0;
    for (uint chunk = at.x; vector_start(chunk, 0) < row_length; chunk += sizes_of(groups).x) {
        FOR_EACH(i, ITEM_VECTORS)
            sum += load4(src, src_strides.x, vector_start(chunk, i), row_length, SRC_TYPE, VECTORIZED);
    }
    const float total = group_sum(sum4(sum), slots) * factor;
    if (LOCAL_ID == 0) store_element(dst + get_group_id(0) * type_size(DST_TYPE), DST_TYPE, total);
}
