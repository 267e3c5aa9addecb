// A step of MUL_MAT_ID in prefill: one group sorts the (slot, token) pairs by expert, by counting. Ids that name no
// expert count as one more expert. The order within an expert varies from run to run, and changes no result.
#include "common/tensor.h"
#include "moe/sorted_pairs.h"

EXPORT(MAX_EXPERTS, 1024);

CONSTANT(uint, TILE_COLUMNS);

INLINE uint expert_of(ConstBytes restrict ids, Strides strides, Extent shape, uint pair, uint n_experts) {
    return min(*(global const uint *)(ids + element_offset(unravel(pair, shape), strides)), n_experts);
}

KERNEL expert_sort(SRC(ids), Extent ids_shape, uint n_pairs, uint n_experts, uint n_tiles, global uint4 *tiles,
                   global uint *order) {
    local uint counts[MAX_EXPERTS + 1], next_free[MAX_EXPERTS + 1];

    for (uint expert = LOCAL_ID; expert <= n_experts; expert += GROUP_SIZE) counts[expert] = 0;
    for (uint tile = LOCAL_ID; tile < n_tiles; tile += GROUP_SIZE) tiles[tile] = 0;
    barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
#pragma unroll 4
    for (uint pair = LOCAL_ID; pair < n_pairs; pair += GROUP_SIZE)
        atomic_inc(counts + expert_of(ids, ids_strides, ids_shape, pair, n_experts));
    barrier(CLK_LOCAL_MEM_FENCE);

    for (uint expert = LOCAL_ID; expert <= n_experts; expert += GROUP_SIZE) {
        uint first = 0, tile = 0;
        for (uint earlier = 0; earlier < expert; earlier++) {
            first += counts[earlier];
            tile += (counts[earlier] + TILE_COLUMNS - 1) / TILE_COLUMNS;
        }
        next_free[expert] = first;
        for (uint done = 0; done < counts[expert]; done += TILE_COLUMNS) {
            const uint count = min(counts[expert] - done, TILE_COLUMNS);
            tiles[tile++] = pack_expert_tile((ExpertTile){.expert = expert, .first = first + done, .count = count});
        }
    }
    barrier(CLK_LOCAL_MEM_FENCE);

#pragma unroll 4
    for (uint pair = LOCAL_ID; pair < n_pairs; pair += GROUP_SIZE)
        order[atomic_inc(next_free + expert_of(ids, ids_strides, ids_shape, pair, n_experts))] = pair;
}
