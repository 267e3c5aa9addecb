// One group sorts the (slot, token) pairs by expert, and cuts each expert's into tiles of at most COLUMNS.
// It writes (expert, first place, count) for each tile, and after the tiles the pair in each place. Tiles that are left
// over are empty. Ids that name no expert count as one more expert. The order within an expert changes no result.
#include "constants.h"
#include "common/tensor.h"

#define MAX_EXPERTS 1024

INLINE uint expert_of(ConstBytes restrict ids, Strides strides, Extent extent, uint pair, uint experts) {
    return min(*(global const uint *)(ids + element_offset(unravel(pair, extent), strides)), experts);
}

// size: pairs, experts, tiles
KERNEL sort_by_expert(ConstBytes restrict ids, Strides strides, Extent extent, uint4 size, global uint4 *tiles) {
    local uint counts[MAX_EXPERTS + 1], next_places[MAX_EXPERTS + 1];

    for (uint expert = LOCAL_ID; expert <= size.y; expert += GROUP_SIZE) counts[expert] = 0;
    for (uint tile = LOCAL_ID; tile < size.z; tile += GROUP_SIZE) tiles[tile] = 0;
    barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
#pragma unroll 4
    for (uint pair = LOCAL_ID; pair < size.x; pair += GROUP_SIZE)
        atomic_inc(counts + expert_of(ids, strides, extent, pair, size.y));
    barrier(CLK_LOCAL_MEM_FENCE);

    for (uint expert = LOCAL_ID; expert <= size.y; expert += GROUP_SIZE) {
        uint place = 0, tile = 0;
        for (uint earlier = 0; earlier < expert; earlier++) {
            place += counts[earlier];
            tile += (counts[earlier] + COLUMNS - 1) / COLUMNS;
        }
        next_places[expert] = place;
        for (uint done = 0; done < counts[expert]; done += COLUMNS)
            tiles[tile++] = (uint4)(expert, place + done, min(counts[expert] - done, COLUMNS), 0);
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    global uint *order = (global uint *)(tiles + size.z);
#pragma unroll 4
    for (uint pair = LOCAL_ID; pair < size.x; pair += GROUP_SIZE)
        order[atomic_inc(next_places + expert_of(ids, strides, extent, pair, size.y))] = pair;
}
