// What the kernels of FLASH_ATTN_EXT share.
//
// A batch is one KV head of one sequence. Its queries are all the (token, head) pairs that read that KV head, with the
// heads of a token next to each other. The grid is (tiles of queries, splits of the keys, batches).
#ifndef FLASH_ATTN_H
#define FLASH_ATTN_H
#include "common/tensor.h"

CONSTANT(Type, K_TYPE);
CONSTANT(Type, V_TYPE);
CONSTANT(uint, K_HEAD_SIZE);
CONSTANT(uint, V_HEAD_SIZE);
// Whether a sequence's keys are the rows of K and V that `kv_ids` lists for it, rather than all rows.
CONSTANT(Bool, HAS_KV_IDS);

// dst                contiguous; with several splits, it gets each split's weighted mean of V
// split_log_weights  with several splits, the logarithm of each one's weight, for flash_attn_combine
// gqa_ratio          Q's heads for each KV head
// sequence_ratio     Q's sequences for each of K and V
// softcap            0 for none; otherwise `scale` is already divided by it
// kv_ids_stride      the ids from one sequence's list to the next
// first_tile, first_batch  where this launch starts in the whole grid, since long work takes several
#define FLASH_ATTN_PARAMETERS \
    GROUP(FlashAttnCommon, common, ConstBytes restrict q, Strides q_strides, ConstBytes restrict k, Strides k_strides, \
          ConstBytes restrict v, Strides v_strides, NULLABLE ConstBytes restrict mask, Strides mask_strides, \
          NULLABLE global const float *restrict sinks, global float *dst, NULLABLE global float *split_log_weights, \
          uint n_tokens, uint n_keys, uint gqa_ratio, uint n_kv_heads, uint sequence_ratio, uint n_mask_heads, \
          uint n_mask_sequences, float scale, float softcap, NULLABLE global const uint *restrict kv_ids, \
          uint kv_ids_stride, uint last_kv_row, uint first_tile, uint first_batch)

// For divisors that are mostly 1. A division takes some 150 cycles, for which a group of decode reads nothing.
INLINE uint seldom_divided(uint number, uint divisor) { return divisor <= 1 ? number : number / divisor; }
INLINE uint seldom_wrapped(uint number, uint divisor) { return number - seldom_divided(number, divisor) * divisor; }

// The batch that a group works on.
typedef struct {
    uint sequence, kv_head;
    uint last_query;
    uint n_tokens, n_kv_heads, gqa_ratio;
} Batch;

INLINE Batch batch_of_group(uint first_batch, uint n_tokens, uint n_kv_heads, uint gqa_ratio) {
    const uint index = first_batch + (uint)get_group_id(2), sequence = index / n_kv_heads;
    return (Batch){.sequence = sequence,
                   .kv_head = index - sequence * n_kv_heads,
                   .last_query = n_tokens * gqa_ratio - 1,
                   .n_tokens = n_tokens,
                   .n_kv_heads = n_kv_heads,
                   .gqa_ratio = gqa_ratio};
}

INLINE uint token_of(Batch batch, uint query) { return query / batch.gqa_ratio; }

INLINE uint head_of(Batch batch, uint query) {
    return batch.kv_head * batch.gqa_ratio + query - token_of(batch, query) * batch.gqa_ratio;
}

// The row of `dst`, and the index in `split_log_weights`, for a query in this group's split.
INLINE ulong dst_row_of(Batch batch, uint query) {
    const ulong token = (ulong)batch.sequence * batch.n_tokens + token_of(batch, query);
    const uint n_heads = batch.n_kv_heads * batch.gqa_ratio, n_splits = get_num_groups(1), split = get_group_id(1);
    return (token * n_heads + head_of(batch, query)) * n_splits + split;
}

// A batch's head of K or of V.
typedef struct {
    ConstBytes data;
    ulong row_stride;
    global const uint *ids;
    uint last_row;
} Cache;

// `name` is the parameter `k` or `v`.
#define CACHE_OF(name, batch) \
    ((Cache){.data = name + batch.kv_head * name##_strides.z + \
                     seldom_divided(batch.sequence, sequence_ratio) * name##_strides.w, \
             .row_stride = name##_strides.y, \
             .ids = kv_ids + (HAS_KV_IDS ? (ulong)batch.sequence * kv_ids_stride : 0), \
             .last_row = last_kv_row})

// The lists are padded with negative ids, which the mask hides.
INLINE ConstBytes cache_row(Cache cache, uint key) {
    return cache.data + (HAS_KV_IDS ? min(cache.ids[key], cache.last_row) : key) * cache.row_stride;
}

// The same for the key `start + offset`, in 32-bit arithmetic for what differs between lanes. The offset's rows must
// take less than 4 GiB.
INLINE ConstBytes near_row(Cache cache, uint start, uint offset) {
    const uint stride = cache.row_stride;
    return HAS_KV_IDS ? cache_row(cache, start + offset) : cache.data + (ulong)start * stride + (ushort)offset * stride;
}

#endif
