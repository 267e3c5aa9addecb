// The (slot, token) pairs of a MUL_MAT_ID in the order of their experts, as `expert_sort` writes them. Each expert's
// pairs are cut into tiles, which are the column tiles of the matmul.
#ifndef SORTED_PAIRS_H
#define SORTED_PAIRS_H
#include "common/device.h"

// The parameters: an entry for each tile, and the pairs' indices in sorted order.
#define SORTED_PAIRS \
    GROUP(SortedPairs, sorted, NULLABLE global const uint4 *restrict sorted_tiles, \
          NULLABLE global const uint *restrict sorted_order)

// In memory an entry is a `uint4`, so that it takes one load.
EXPORT(EXPERT_TILE_BYTES, 16);

typedef struct {
    uint expert;
    uint first; // in the sorted order
    uint count; // 0 for the tiles that are left over
} ExpertTile;

INLINE uint4 pack_expert_tile(ExpertTile tile) { return (uint4)(tile.expert, tile.first, tile.count, 0); }
INLINE ExpertTile unpack_expert_tile(uint4 entry) { return (ExpertTile){entry.x, entry.y, entry.z}; }

#endif
