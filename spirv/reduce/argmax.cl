// ARGMAX: the index of each row's largest value. Of equal ones it is the last, as on ggml's CPU backend.
// A group takes one row.
#include "common/reduce.h"
#include "common/row_chunks.h"

CONSTANT(Bool, VECTORIZED);

KERNEL argmax(SRC(src), global uint *dst, uint row_length,
              Extent groups // (1, src's other three sizes)
) {
    local float slots[REDUCTION_SLOTS];
    local uint winner;
    src += row_offset(unravel(get_group_id(0), groups), src_strides);
    if (LOCAL_ID == 0) winner = 0;

    float best = -INFINITY;
    uint best_index = 0;
    for (uint chunk = 0; vector_start(chunk, 0) < row_length; chunk++)
        FOR_EACH(i, ITEM_VECTORS) {
            const uint first = vector_start(chunk, i);
            const float4 loaded = load4(src, src_strides.x, first, row_length, TYPE_F32, VECTORIZED);
            // A NaN equals nothing, so the lanes past the row's end cannot win.
            const float4 values = select((float4)NAN, loaded, are_before(first, row_length));
            best = fmax(best, max4(values));
            const uint4 indices = select((uint4)0, first + (uint4)(0, 1, 2, 3), values == best);
            best_index = max(best_index, max(max(indices.x, indices.y), max(indices.z, indices.w)));
        }
    if (best == group_max(best, slots)) atomic_max(&winner, best_index);
    barrier(CLK_LOCAL_MEM_FENCE);
    if (LOCAL_ID == 0) dst[get_group_id(0)] = winner;
}
