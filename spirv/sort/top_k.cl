// TOP_K by radix selection. A group gives the indices of the `k` largest elements in one chunk of a row, in no
// particular order but always in the same one. Rows of several chunks take further passes over what was chosen.
//
// The largest elements have the smallest keys. The group finds the k-th key a byte at a time, from a histogram.
#include "common/reduce.h"
#include "common/tensor.h"
#include "sort/rank.h"

// Whether a row is only the `candidates` that the pass before has chosen.
CONSTANT(Bool, HAS_CANDIDATES);

// With it the kernel's SLM stays within 32 KiB. `docs/architecture.md` says why it must.
EXPORT(MAX_CHUNK_LENGTH, 7424);
// One for each value of a byte. A group must have an item for each.
EXPORT(N_BINS, 256);
// The elements that an item loads before it uses any, so that it waits for memory once.
#define LOADS_IN_FLIGHT 8

// The bin of the histogram that holds the k-th key.
typedef struct {
    uint byte;
    uint n_taken; // of its keys
    uint n_keys;
} LastBin;

KERNEL top_k(SRC(src0),
             NULLABLE global const uint *restrict candidates, // indices into src0's rows, for this launch's rows
             global uint *restrict dst,                       // the same
             uint row_length,                                 // of `candidates`, if there are any
             uint chunk_length, uint k,
             uint dst_row_length, // what all the chunks of a row give
             uint first_row,      // of this launch
             Extent chunks        // (the chunks of a row, src0's other three sizes)
) {
    local uint keys[MAX_CHUNK_LENGTH + N_BINS], histogram[N_BINS];
    local LastBin last_bin;
    local float slots[2][REDUCTION_SLOTS];

    const uint group = get_group_id(0);
    const uint4 at = unravel(first_row * sizes_of(chunks).x + group, chunks);
    const ulong row_in_launch = divide_by_sizes(group, chunks).x;
    const uint start = at.x * chunk_length, count = min(row_length - start, chunk_length), n_chosen = min(k, count);
    src0 += row_offset(at, src0_strides);
    if (HAS_CANDIDATES) candidates += row_in_launch * row_length + start;
    dst += row_in_launch * dst_row_length + at.x * k;

    // Each item reads back only the keys that it wrote, so they need no barrier.
    for (uint first = LOCAL_ID; first < count; first += LOADS_IN_FLIGHT * GROUP_SIZE) {
        FOR_EACH(i, LOADS_IN_FLIGHT) {
            const uint n = min(first + i * GROUP_SIZE, count - 1), index = HAS_CANDIDATES ? candidates[n] : start + n;
            const float value = load_element(src0 + index * src0_strides.x, TYPE_F32);
            // A branch would delay the loads, so those beyond the chunk are stored to a spare element of the item's.
            keys[min(first + i * GROUP_SIZE, MAX_CHUNK_LENGTH + LOCAL_ID)] = unsigned_sort_key(value, true);
        }
    }

    // `mask` has the bytes of the k-th key that are known so far, and `limit` their values. Under that mask, all keys
    // below the limit are chosen, and `n_ties` of those that equal it.
    uint limit = 0, mask = 0, n_ties = n_chosen;
    for (int shift = 24; shift >= 0; shift -= 8) {
        histogram[LOCAL_ID] = 0;
        barrier(CLK_LOCAL_MEM_FENCE);
        for (uint i = LOCAL_ID; i < count; i += GROUP_SIZE) {
            if ((keys[i] & mask) == limit) atomic_inc(histogram + (keys[i] >> shift & 255));
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        const uint in_bin = histogram[LOCAL_ID], before_bin = group_scan(in_bin, slots[0]).before;
        if (before_bin < n_ties && n_ties <= before_bin + in_bin) {
            last_bin.byte = LOCAL_ID;
            last_bin.n_taken = n_ties - before_bin;
            last_bin.n_keys = in_bin;
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        limit |= last_bin.byte << shift;
        mask |= 255u << shift;
        n_ties = last_bin.n_taken;
        if (n_ties == last_bin.n_keys) break;
    }

    // The keys below the limit come first, and the ties last. Scans rather than atomics keep their order fixed.
    uint n_below = 0, n_equal = 0;
    for (uint i = LOCAL_ID; i < count; i += GROUP_SIZE) {
        n_below += (keys[i] & mask) < limit;
        n_equal += (keys[i] & mask) == limit;
    }
    uint next_below = group_scan(n_below, slots[0]).before;
    uint next_equal = n_chosen - n_ties + (uint)group_scan(n_equal, slots[1]).before;
    for (uint i = LOCAL_ID; i < count; i += GROUP_SIZE) {
        const uint key = keys[i] & mask;
        const uint column = key < limit ? next_below++ : key == limit ? next_equal++ : n_chosen;
        if (column < n_chosen) dst[column] = HAS_CANDIDATES ? candidates[i] : start + i;
    }
}
