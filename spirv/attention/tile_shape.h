// How the tiled kernels of FLASH_ATTN_EXT divide a group's work.
//
// The group walks its split of the keys in stages. A sub-group takes TILE_ROWS queries and one slice of the heads: it
// keeps that slice of Q in its registers, and sums that slice of V. Sub-groups for which there are no queries only help
// with the staging, which is most of the work in decode.
#ifndef TILE_SHAPE_H
#define TILE_SHAPE_H
#include "attention/flash_attn.h"

TUNED_CONSTANT(uint, STAGE_KEYS);
TUNED_CONSTANT(uint, SLICE_VALUES); // of V

// Splits take turns at runs of this many keys, so that they share evenly whatever the mask leaves. A stage divides it.
EXPORT(RUN_KEYS, 64);
// The room that the arrays have.
EXPORT(MAX_TILED_GROUP_SIZE, 512);
EXPORT(MAX_SLICE_VALUES, 256);
EXPORT(MAX_Q_SLICE_VALUES, 288);

#define SLICES ((V_HEAD_SIZE + SLICE_VALUES - 1) / SLICE_VALUES)
#define GROUP_TILES (GROUP_SIZE / SUB_GROUP / SLICES)

// K and V are staged in squares of 16 keys by 16 values. These are the squares along a row.
#define K_SLICE_SQUARES ((K_HEAD_SIZE + 16 * SLICES - 1) / (16 * SLICES))
#define V_SLICE_SQUARES ((SLICE_VALUES + 15) / 16)
#define K_SQUARES (SLICES * K_SLICE_SQUARES)
#define V_SQUARES (SLICES * V_SLICE_SQUARES)
#define SUMS_TILES (SLICE_VALUES / 8)

typedef struct {
    uint first, last;
} Queries;

// A batch's groups get equal shares. So they keep pace, and find in L2 what the first of them has read.
INLINE Queries queries_of_group(Batch batch, uint index) {
    const uint last_tile = batch.last_query / TILE_ROWS, n_groups = last_tile / GROUP_TILES + 1;
    const uint count = (seldom_divided(last_tile, n_groups) + 1) * TILE_ROWS;
    return (Queries){.first = index * count, .last = min(index * count + count - 1, batch.last_query)};
}

// With eight lanes a core has more vector engines than a group of decode has sub-groups with queries, and those of all
// its groups would meet on the same few. So there, each group counts its sub-groups from another one.
INLINE uint own_sub_group(void) {
    const uint group = get_group_id(1) + get_num_groups(1) * get_group_id(2);
    const uint rotation = SUB_GROUP == 8 ? group * 0x9e3779b9u >> 24 : 0;
    return (as_uniform(sub_group_id()) + rotation) % (GROUP_SIZE / SUB_GROUP);
}

// The compiler cannot see that no key has its highest bit set, and so computes nothing that depends on this before the
// loop over the keys. It would keep all of that in registers, and the sums and Q leave few.
INLINE uint opaque_zero(uint key) { return KEEPS_ADDRESSES ? 0 : key >> 31; }

// The number among all keys of the split's key `index`.
INLINE uint key_of_split(uint index) {
    return (index / RUN_KEYS * (uint)get_num_groups(1) + (uint)get_group_id(1)) * RUN_KEYS + index % RUN_KEYS;
}

#endif
