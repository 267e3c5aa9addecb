// How flash_attn_xmx reads its mask. The group scans a window of it ahead, so that it can skip the stages that none of
// its queries sees, and need not read the mask again for the stages in which it is all zeros.
#ifndef XMX_MASK_H
#define XMX_MASK_H
#include "attention/flash_attn.h"

typedef enum {
    MASK_NONE,
    MASK_VECTORIZED, // the rows are aligned, and the keys make whole stages
    MASK_SCALAR,
} FlashAttnMaskLoads;

CONSTANT(FlashAttnMaskLoads, MASK_LOADS);

// An item scans eight keys, and leaves a byte of bits for them.
#define WINDOW_KEYS (8 * GROUP_SIZE)
#define HALF_MINUS_INFINITY 0xfc00u

// The mask of one sequence.
typedef struct {
    ConstBytes data;
    ulong sequence_offset, token_stride, head_stride;
    uint n_heads;
} Mask;

INLINE ulong mask_row_offset(Mask mask, uint token, uint head) {
    return mask.sequence_offset + head % mask.n_heads * mask.head_stride + token * mask.token_stride;
}

// The half floats of the four keys from `key + offset` on. Those from `end` on are hidden.
INLINE uint2 load_mask4(ConstBytes row, uint key, uint offset, uint end) {
    global const ushort *halves = (global const ushort *)row + key + offset;
    if (MASK_LOADS == MASK_VECTORIZED) return *(global const uint2 *)halves;
    uint each[4];
    FOR_EACH(i, 4) {
        const bool is_beyond = (int)(offset + i) >= (int)(end - key);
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

// Sets two bits for each key of the window from `start` on: whether any of the group's `n_queries` queries sees it, and
// whether the mask is other than zero for any. The whole group must take part.
INLINE void scan_window(local uint *visible, local uint *biased, Mask mask, Batch batch, uint first_query,
                        uint n_queries, uint start, uint end, uint stage_keys) {
    uint4 any_visible = 0, any_bias = 0;
    const uint key = min(start + 8 * LOCAL_ID, (end - 1) / stage_keys * stage_keys + stage_keys - 8);
    const uint first_token = token_of(batch, first_query), rows_in_flight = stage_keys / 16;
    const uint last_token =
        MASK_LOADS != MASK_NONE ? token_of(batch, min(first_query + n_queries - 1, batch.last_query)) : first_token;
    NO_UNROLL for (uint head = 0; head < min(mask.n_heads, batch.gqa_ratio); head++) {
        const ulong head_offset = mask_row_offset(mask, 0, batch.kv_head * batch.gqa_ratio + head);
        NO_UNROLL for (uint token = first_token; token <= last_token; token += rows_in_flight) {
            FOR_EACH(i, rows_in_flight) {
                const ConstBytes row = mask.data + (head_offset + min(token + i, last_token) * mask.token_stride);
                const uint4 halves = (uint4)(load_mask4(row, key, 0, end), load_mask4(row, key, 4, end));
                any_visible |= halves ^ (HALF_MINUS_INFINITY << 16 | HALF_MINUS_INFINITY);
                any_bias |= halves;
            }
        }
    }
    barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
    ((local uchar *)visible)[LOCAL_ID] = nonzero_halves(any_visible);
    ((local uchar *)biased)[LOCAL_ID] = nonzero_halves(any_bias);
}

// Whether a window has a bit set for any key of the stage that starts at its key `first`. A stage has 16, 32 or 64.
INLINE bool any_in_stage(local const uint *bits, uint first, uint stage_keys) {
    if (stage_keys == 16) return bits[first / 32] >> first % 32 & 0xffff;
    return bits[first / 32] | bits[first / 32 + stage_keys / 32 - 1];
}

#endif
