// The indices of the `wanted` largest values in each part of a row, in no particular order but always the same one.
// A group narrows down the last key to take, a byte at a time, with a bin for each of its 256 items.
// With INDEXED, a row is the `candidates` that an earlier launch chose.
#include "constants.h"
#include "sort/rank.h"
#include "common/reduce.h"
#include "common/tensor.h"

#define LONGEST_PART 8192
#define BATCH 8

// `sizes` is (the length of a row, that of a part, `wanted`, and how many a whole row gives).
// `parts` is (the parts of a row, the other three sizes), and this launch starts at row `first_row`.
KERNEL top_k(ConstBytes restrict source, Strides strides, global const uint *restrict candidates, global uint *restrict chosen,
             uint4 sizes, uint first_row, Extent parts) {
    local uint keys[LONGEST_PART], bins[256], found[3];
    local float slots[2][REDUCTION_SLOTS];

    const uint4 at = unravel(first_row * parts.s0 + (uint)get_group_id(0), parts);
    const ulong row = divide(get_group_id(0), parts.s4, parts.s8);
    const uint start = at.x * sizes.y, count = min(sizes.x - start, sizes.y), wanted = min(sizes.z, count);
    source += row_offset(at, strides);
    if (INDEXED) candidates += row * sizes.x + start;
    chosen += row * sizes.w + at.x * sizes.z;

    // Each item reads back only the keys that it wrote.
    for (uint first = LOCAL_ID; first < count; first += BATCH * GROUP_SIZE) FOR_EACH(i, BATCH) {
        const uint place = min(first + i * GROUP_SIZE, count - 1), index = INDEXED ? candidates[place] : start + place;
        keys[first + i * GROUP_SIZE] = unsigned_sort_key(load_element(source + index * strides.x, TYPE_F32), true);
    }

    // Under `mask`, all keys below `limit` are taken, and `ties` of those that equal it.
    uint limit = 0, mask = 0, ties = wanted;
    for (int shift = 24; shift >= 0; shift -= 8) {
        bins[LOCAL_ID] = 0;
        barrier(CLK_LOCAL_MEM_FENCE);
        for (uint i = LOCAL_ID; i < count; i += GROUP_SIZE)
            if ((keys[i] & mask) == limit) atomic_inc(bins + (keys[i] >> shift & 255));
        barrier(CLK_LOCAL_MEM_FENCE);
        const uint inside = bins[LOCAL_ID], before = group_scan(inside, slots[0]).before;
        if (before < ties && ties <= before + inside) found[0] = LOCAL_ID, found[1] = ties - before, found[2] = inside;
        barrier(CLK_LOCAL_MEM_FENCE);
        limit |= found[0] << shift;
        mask |= 255u << shift;
        ties = found[1];
        if (ties == found[2]) break;
    }

    uint below = 0, equal = 0;
    for (uint i = LOCAL_ID; i < count; i += GROUP_SIZE) below += (keys[i] & mask) < limit, equal += (keys[i] & mask) == limit;
    uint next_below = group_scan(below, slots[0]).before, next_equal = wanted - ties + (uint)group_scan(equal, slots[1]).before;
    for (uint i = LOCAL_ID; i < count; i += GROUP_SIZE) {
        const uint key = keys[i] & mask, place = key < limit ? next_below++ : key == limit ? next_equal++ : wanted;
        if (place < wanted) chosen[place] = INDEXED ? candidates[i] : start + i;
    }
}
