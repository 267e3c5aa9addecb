// How the tiled kernels read their mask. The group scans a window of it ahead, so that it never reads the stages that
// none of its queries sees, and need not read the mask again for the stages in which it is all zeros.
#ifndef TILE_MASK_H
#define TILE_MASK_H
#include "attention/tile_shape.h"

typedef enum {
    MASK_NONE,
    MASK_VECTORIZED, // the rows are aligned, and the keys make whole runs
    MASK_SCALAR,
} FlashAttnMaskLoads;

CONSTANT(FlashAttnMaskLoads, MASK_LOADS);

// A word has a bit for each of this many stages.
#define WORD_KEYS (32 * STAGE_KEYS)
// An item scans eight keys at a time, and leaves a byte of bits for them.
#define WINDOW_KEYS (8 * GROUP_SIZE > WORD_KEYS ? 8 * GROUP_SIZE : WORD_KEYS)
#define MAX_WINDOW_WORDS (8 * MAX_TILED_GROUP_SIZE / 32)
#define ROWS_IN_FLIGHT 4
#define HALF_MINUS_INFINITY 0xfc00u

// The mask of one sequence.
typedef struct {
    ConstBytes data;
    ulong sequence_offset, token_stride, head_stride;
    uint n_heads;
} Mask;

INLINE ulong mask_row_offset(Mask mask, uint token, uint head) {
    return mask.sequence_offset + seldom_wrapped(head, mask.n_heads) * mask.head_stride + token * mask.token_stride;
}

// The half floats of the four keys from `key + offset` on. Those from `n_keys` on are hidden.
INLINE uint2 load_mask4(ConstBytes row, uint key, uint offset, uint n_keys) {
    global const ushort *halves = (global const ushort *)row + key + offset;
    if (MASK_LOADS == MASK_VECTORIZED) return *(global const uint2 *)halves;
    uint each[4];
    FOR_EACH(i, 4) {
        const bool is_beyond = (int)(offset + i) >= (int)(n_keys - key);
        each[i] = is_beyond ? HALF_MINUS_INFINITY : MASK_LOADS == MASK_SCALAR ? halves[i] : 0;
    }
    return (uint2)(each[0] | each[1] << 16, each[2] | each[3] << 16);
}

// A bit for each of eight halves.
INLINE uint nonzero_halves(uint4 words) {
    uint bits = 0;
    FOR_EACH(i, 8) bits |= (words[i / 2] >> i % 2 * 16 & 0xffff ? 1 : 0) << i;
    return bits;
}

// The bits of `scan_window` for the eight keys from `key` on.
INLINE uint2 scan_keys(Mask mask, Batch batch, Queries queries, uint key, uint n_keys) {
    if (key >= n_keys) return (uint2)(0, 255);
    uint4 any_visible = 0, any_bias = 0;
    const uint first_token = token_of(batch, queries.first);
    const uint last_token = MASK_LOADS != MASK_NONE ? token_of(batch, queries.last) : first_token;
    const uint rows_in_flight = MASK_LOADS == MASK_VECTORIZED ? ROWS_IN_FLIGHT : 1;
    NO_UNROLL for (uint head = 0; head < min(mask.n_heads, batch.gqa_ratio); head++) {
        const ulong head_offset = mask_row_offset(mask, 0, batch.kv_head * batch.gqa_ratio + head);
        NO_UNROLL for (uint token = first_token; token <= last_token; token += rows_in_flight) {
            FOR_EACH(i, rows_in_flight) {
                const ConstBytes row = mask.data + (head_offset + min(token + i, last_token) * mask.token_stride);
                const uint4 halves = (uint4)(load_mask4(row, key, 0, n_keys), load_mask4(row, key, 4, n_keys));
                any_visible |= halves ^ (HALF_MINUS_INFINITY << 16 | HALF_MINUS_INFINITY);
                any_bias |= halves;
            }
        }
    }
    return (uint2)(nonzero_halves(any_visible), nonzero_halves(any_bias));
}

// For the group's first token, which in decode is all that `scan_window` would wait for.
INLINE void prefetch_window(Mask mask, Batch batch, Queries queries, uint first, uint n_keys) {
    const uint offset = 32 * (LOCAL_ID + opaque_zero(first)), key = key_of_split(first + offset);
    if (MASK_LOADS == MASK_NONE || offset >= WINDOW_KEYS || key >= n_keys) return;
    prefetch_line(mask.data + mask_row_offset(mask, token_of(batch, queries.first), head_of(batch, queries.first)) +
                  2 * key);
}

// Sets two bits for each key of the window that starts at the split's key `first`: whether any of the group's queries
// sees it, and whether the mask is other than zero for any. The whole group must take part.
INLINE void scan_window(local uint *visible, local uint *biased, Mask mask, Batch batch, Queries queries, uint first,
                        uint n_keys) {
    barrier(CLK_LOCAL_MEM_FENCE);
    NO_UNROLL for (uint i = LOCAL_ID + opaque_zero(first); i < WINDOW_KEYS / 8; i += GROUP_SIZE) {
        const uint2 bits = scan_keys(mask, batch, queries, key_of_split(first + 8 * i), n_keys);
        ((local uchar *)visible)[i] = bits.x;
        ((local uchar *)biased)[i] = bits.y;
    }
    if (HAS_SPARE_REGISTERS) prefetch_window(mask, batch, queries, first + WINDOW_KEYS, n_keys);
    barrier(CLK_LOCAL_MEM_FENCE);
}

// For each of the 32 stages from the split's key `first` on, whether any of its keys has its bit set. A stage has 16,
// 32 or 64.
INLINE uint stages_with(local const uint *key_bits, uint first) {
    uint stages = 0;
    FOR_EACH(i, 32 / SUB_GROUP) {
        const uint stage = i * SUB_GROUP + LANE + opaque_zero(first), key = first % WINDOW_KEYS + stage * STAGE_KEYS;
        const uint bits = STAGE_KEYS == 16 ? key_bits[key / 32] >> key % 32 & 0xffff
                                           : key_bits[key / 32] | key_bits[key / 32 + STAGE_KEYS / 32 - 1];
        stages |= (bits != 0 ? 1u : 0) << stage;
    }
    return sub_group_sum_uint(stages);
}

// The first key of the first of these stages, counted from the word's start. Without any it is WORD_KEYS.
INLINE uint first_key_in(uint stages) { return popcount(~stages & (stages - 1)) * STAGE_KEYS; }

#endif
