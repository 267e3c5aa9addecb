// Keys to sort by, and sorting by counting, which suits short rows: every item finds the rank of its own key.
#ifndef RANK_H
#define RANK_H
#include "common/device.h"

// The most keys that one group sorts in SLM.
EXPORT(MAX_SLM_KEYS, 1024);

// An integer that orders as the float does. Unlike floats, the keys have a total order, NaNs included.
INLINE int sort_key(float value, bool descending) {
    const int bits = as_int(value), key = bits < 0 ? bits ^ 0x7fffffff : bits;
    return descending ? ~key : key;
}

INLINE uint unsigned_sort_key(float value, bool descending) { return as_uint(sort_key(value, descending)) ^ 1u << 31; }

// The number of keys that sort before the one at `index`. Equal keys keep their order.
INLINE uint rank_of(local const int *keys, uint count, uint index) {
    const int own = keys[index];
    uint rank = 0;
#pragma unroll 16
    for (uint other = 0; other < count; other++) rank += other < index ? keys[other] <= own : keys[other] < own;
    return rank;
}

#endif
