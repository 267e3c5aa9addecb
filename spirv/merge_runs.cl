// Merges neighbouring sorted runs of the entries that `argsort` wrote. An item finds the place of one entry, by a search
// in the other run. The last merge has no `target`, and writes the first `kept` indices to `order`.
#include "constants.h"
#include "common/tensor.h"

// `extent` is (the length of a row, the rows, 1, 1).
KERNEL merge_runs(global const ulong *restrict source, global ulong *restrict target, global uint *restrict order,
                  uint run, uint kept, Extent extent) {
    const uint4 at = unravel(global_id(), extent);
    if (at.w >= extent.s3) return;
    const ulong row_start = (ulong)at.y * extent.s0, own = source[row_start + at.x];
    const uint other = min((at.x & -run) ^ run, extent.s0);

    uint low = other, high = min(other + run, extent.s0);
    while (low < high) {
        const uint middle = (low + high) / 2;
        if (source[row_start + middle] < own) low = middle + 1;
        else high = middle;
    }
    const uint place = (at.x & ~run) + low - other;
    if (target) target[row_start + place] = own;
    else if (place < kept) order[(ulong)at.y * kept + place] = (uint)own;
}
