// What the two attention kernels share. A query is a (token, head) pair among those that share a KV head, and the grid
// is (query tiles, key splits, KV heads x sequences).
#ifndef FLASH_ATTN_H
#define FLASH_ATTN_H
#include "common/tensor.h"

// size:    tokens, keys, keys in a split, and query heads for each KV head
// heads:   KV heads, sequences for each KV sequence, and the mask's sizes in dimensions 2 and 3
// scoring: the scale, and the soft cap or 0
// cells:   with INDEXED, the distance between the sequences' lists in `cell_ids`, and the last row of K and V
// origin:  where this launch starts in the grid's first and third dimension, since long work takes several
// With `split_weights`, each split writes its weighted mean of V to `result`, and the logarithm of its weight there.
// That, the mask and the sinks may be null.
#define ATTENTION_PARAMETERS                                                                                           \
    ConstBytes restrict q, Strides q_strides, ConstBytes restrict k, Strides k_strides, ConstBytes restrict v, Strides v_strides, ConstBytes restrict mask,                \
        Strides mask_strides, global const float *restrict sinks, global float *result, global float *split_weights,   \
        uint4 size, uint4 heads, float2 scoring, float2 alibi, global const uint *restrict cell_ids, uint2 cells,      \
        uint2 origin

// One head of K or V. With INDEXED, each sequence has a list of the rows that are its keys.
typedef struct {
    ConstBytes start;
    ulong stride;
    global const uint *ids;
    uint last;
} Cache;

#define CACHE_OF(name, kv_head, sequence)                                                                              \
    (Cache){name + kv_head * name##_strides.z + sequence / heads.y * name##_strides.w, name##_strides.y,               \
            cell_ids + (INDEXED ? (ulong)sequence * cells.x : 0), cells.y}

// The lists are padded with negative ids, which the mask hides.
INLINE ConstBytes cache_row(Cache cache, uint key) {
    return cache.start + (INDEXED ? min(cache.ids[key], cache.last) : key) * cache.stride;
}

#endif
