// ARGSORT, and TOP_K where sorting is quicker than selecting. A group sorts one chunk of a row with a bitonic network.
// Rows of several chunks then go to argsort_merge.
//
// An entry has an element's key in its high half and its index in its low half, so equal elements keep their order.
#include "common/tensor.h"
#include "sort/rank.h"

CONSTANT(Bool, DESCENDING);

KERNEL argsort(SRC(src0),
               global uint *dst,              // gets the indices, if a row is one chunk
               NULLABLE global ulong *sorted, // else gets the entries of this launch's rows
               uint row_length,
               uint dst_row_length, // TOP_K keeps only the first indices
               uint first_row,      // of this launch
               Extent chunks        // (the chunks of a row, src0's other three sizes)
) {
    local ulong entries[MAX_SLM_KEYS];
    const uint group = get_group_id(0);
    const uint4 at = unravel(first_row * sizes_of(chunks).x + group, chunks);
    const ulong row_in_launch = divide_by_sizes(group, chunks).x;
    const uint start = at.x * MAX_SLM_KEYS, count = min(row_length - start, (uint)MAX_SLM_KEYS);
    // The network needs a power of two. The padding sorts last.
    const uint padded_count = 1u << (32 - clz(count - 1));
    src0 += row_offset(at, src0_strides);

    for (uint i = LOCAL_ID; i < padded_count; i += GROUP_SIZE) {
        const float value = load_element(src0 + min(start + i, row_length - 1) * src0_strides.x, TYPE_F32);
        entries[i] = i < count ? upsample(unsigned_sort_key(value, DESCENDING), start + i) : ULONG_MAX;
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    for (uint run_length = 2; run_length <= padded_count; run_length *= 2) {
        for (uint distance = run_length / 2; distance; distance /= 2) {
            for (uint pair = LOCAL_ID; pair < padded_count / 2; pair += GROUP_SIZE) {
                const uint low = 2 * pair - (pair & (distance - 1)), high = low + distance;
                const bool run_ascends = !(low & run_length);
                const ulong a = entries[low], b = entries[high];
                if ((a > b) == run_ascends) {
                    entries[low] = b;
                    entries[high] = a;
                }
            }
            barrier(CLK_LOCAL_MEM_FENCE);
        }
    }

    for (uint i = LOCAL_ID; i < count; i += GROUP_SIZE) {
        if (sorted) sorted[row_in_launch * row_length + start + i] = entries[i];
        else if (i < dst_row_length) dst[(first_row + row_in_launch) * dst_row_length + i] = (uint)entries[i];
    }
}
