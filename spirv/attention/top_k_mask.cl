// A step of TOP_K_MASK: copies the cells of a mask that each row's ids name, into a `dst` that hides all. An item takes
// one cell. Ids and cells that are out of range are skipped.
#include "common/region.h"

CONSTANT(Type, MASK_TYPE);

KERNEL top_k_mask(SRC(mask), Extent mask_extent,
                  SRC(ids),             // each is a cell, or with `blocks` a row of that
                  OPTIONAL_SRC(scores), // an id counts only if its score is above minus infinity
                  OPTIONAL_SRC(blocks), // rows of `block_cells` cells
                  DST(dst), uint n_cells, uint block_cells,
                  uint n_candidates, // valid ids are below this
                  REGION             // of (the ids of a row x block_cells, dst's other three sizes)
) {
    COORDINATES_OR_RETURN(at);
    const uint id = *(global const uint *)(ids + element_offset((uint4)(at.x / block_cells, at.yzw), ids_strides));
    if (id >= n_candidates) return;
    if (scores && !(load_element(scores + element_offset((uint4)(id, at.yzw), scores_strides), TYPE_F32) > -INFINITY))
        return;
    at.x = blocks ? *(global const uint *)(blocks + at.x % block_cells * blocks_strides.x + id * blocks_strides.y) : id;
    if (at.x >= n_cells) return;
    const float value = load_element(mask + element_offset(broadcast(at, mask_extent), mask_strides), MASK_TYPE);
    store_element(dst + element_offset(at, dst_strides), MASK_TYPE, value);
}
