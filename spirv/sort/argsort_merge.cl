// A step of ARGSORT and TOP_K on long rows: one pass of a merge sort over the entries that argsort wrote. It merges
// each pair of neighbouring sorted runs. An item takes one entry, and finds its new index by a binary search in the
// other run of the pair.
#include "common/tensor.h"

KERNEL argsort_merge(global const ulong *restrict entries,
                     NULLABLE global ulong *restrict merged, // null in the last pass
                     global uint *restrict dst,              // gets the indices in the last pass
                     uint run_length,                        // a power of two
                     uint dst_row_length,                    // TOP_K keeps only the first indices
                     Extent extent                           // of `entries`: (row length, rows, 1, 1)
) {
    const uint4 at = unravel(global_id(), extent);
    if (is_past_end(at, extent)) return;
    const uint column = at.x, row = at.y, row_length = sizes_of(extent).x;
    const ulong row_start = (ulong)row * row_length, own = entries[row_start + column];
    const uint other_run = min((column & -run_length) ^ run_length, row_length);

    uint low = other_run, high = min(other_run + run_length, row_length);
    while (low < high) {
        const uint middle = (low + high) / 2;
        if (entries[row_start + middle] < own) low = middle + 1;
        else high = middle;
    }
    // The start of the pair, plus the smaller entries of this run, plus those of the other.
    const uint new_column = (column & ~run_length) + low - other_run;
    if (merged) merged[row_start + new_column] = own;
    else if (new_column < dst_row_length) dst[(ulong)row * dst_row_length + new_column] = (uint)own;
}
