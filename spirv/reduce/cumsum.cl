// CUMSUM: the running sums of each row. A group takes one chunk, and starts from the sums of the chunks before it.
#include "common/reduce.h"
#include "common/row_chunks.h"

CONSTANT(Bool, VECTORIZED);

KERNEL cumsum(INPLACE_SRC(src), DST(dst),
              NULLABLE global const float *restrict chunk_sums, // from `sum_rows`, if rows have several chunks
              uint row_length,
              Extent groups // (the chunks of a row, src's other three sizes)
) {
    local float slots[MAX_ITEM_VECTORS + 1][REDUCTION_SLOTS];
    const uint4 at = unravel(get_group_id(0), groups);
    src += row_offset(at, src_strides);
    dst += row_offset(at, dst_strides);

    float4 values[MAX_ITEM_VECTORS];
    FOR_EACH(i, ITEM_VECTORS)
        values[i] = load4(src, src_strides.x, vector_start(at.x, i), row_length, TYPE_F32, VECTORIZED);
    float carried = 0;
    for (uint chunk = LOCAL_ID; chunk < at.x; chunk += GROUP_SIZE)
        carried += chunk_sums[get_group_id(0) - at.x + chunk];
    carried = group_sum(carried, slots[MAX_ITEM_VECTORS]);

    FOR_EACH(i, ITEM_VECTORS) {
        float4 sums = values[i];
        sums.y += sums.x;
        sums.z += sums.y;
        sums.w += sums.z;
        const Scan scan = group_scan(sums.w, slots[i]);
        store4(dst, dst_strides.x, vector_start(at.x, i), row_length, VECTORIZED, sums + scan.before + carried);
        carried += scan.total;
    }
}
