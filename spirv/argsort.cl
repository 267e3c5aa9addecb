// Sorts each part of a row with a bitonic network, descending if MODE is set. An entry is a key above its index, so
// equal values keep their order. Rows of one part give their first `kept` indices; longer ones give `sorted` entries.
#include "constants.h"
#include "sort/rank.h"
#include "common/tensor.h"

// `parts` is (the parts of a row, the other three sizes), and this launch starts at row `first_row`.
KERNEL argsort(ConstBytes restrict source, Strides strides, global uint *order, global ulong *sorted, uint length, uint kept,
               uint first_row, Extent parts) {
    local ulong entries[MAX_RANKED];
    const uint4 at = unravel(first_row * parts.s0 + (uint)get_group_id(0), parts);
    const ulong row = divide(get_group_id(0), parts.s4, parts.s8);
    const uint start = at.x * MAX_RANKED, count = min(length - start, (uint)MAX_RANKED);
    const uint padded = 1u << (32 - clz(count - 1));
    source += row_offset(at, strides);

    for (uint i = LOCAL_ID; i < padded; i += GROUP_SIZE) {
        const float value = load_element(source + min(start + i, length - 1) * strides.x, TYPE_F32);
        entries[i] = i < count ? upsample(unsigned_sort_key(value, MODE), start + i) : ULONG_MAX;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    for (uint run = 2; run <= padded; run *= 2) {
        for (uint distance = run / 2; distance; distance /= 2) {
            for (uint pair = LOCAL_ID; pair < padded / 2; pair += GROUP_SIZE) {
                const uint low = 2 * pair - (pair & (distance - 1));
                const ulong a = entries[low], b = entries[low + distance];
                if ((a > b) == !(low & run)) entries[low] = b, entries[low + distance] = a;
            }
            barrier(CLK_LOCAL_MEM_FENCE);
        }
    }
    for (uint i = LOCAL_ID; i < count; i += GROUP_SIZE) {
        if (sorted) sorted[row * length + start + i] = entries[i];
        else if (i < kept) order[(first_row + row) * kept + i] = (uint)entries[i];
    }
}
