// Copies the cells of a mask that a row's picks name. A pick is a cell, or a row of `blocks` that lists cells. It counts
// only if its score, where there are any, is above minus infinity. Picks and cells that are out of range are skipped.
// An item takes one cell.
#include "constants.h"
#include "common/region.h"

// `sizes` is (the cells of a row, those of a block, the picks that exist, unused).
KERNEL keep_cells(ConstBytes restrict mask, Strides mask_strides, Extent mask_extent, ConstBytes restrict picks, Strides pick_strides,
                  ConstBytes restrict scores, Strides score_strides, ConstBytes restrict blocks, Strides block_strides, Bytes target,
                  Strides target_strides, uint4 sizes, REGION) {
    COORDINATES_OR_RETURN(at);
    const uint pick = *(global const uint *)(picks + element_offset((uint4)(at.x / sizes.y, at.yzw), pick_strides));
    if (pick >= sizes.z) return;
    if (scores && !(load_element(scores + element_offset((uint4)(pick, at.yzw), score_strides), TYPE_F32) > -INFINITY))
        return;
    at.x = blocks ? *(global const uint *)(blocks + at.x % sizes.y * block_strides.x + pick * block_strides.y) : pick;
    if (at.x >= sizes.x) return;
    const float value = load_element(mask + element_offset(broadcast(at, mask_extent), mask_strides), SOURCE_TYPE);
    store_element(target + element_offset(at, target_strides), SOURCE_TYPE, value);
}
