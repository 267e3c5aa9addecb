// For kernels with an item for each element of a tensor. One launch has fewer than 2^31 items, and must not take long,
// so a large tensor is covered in several regions. Rust's `push_over` chooses them.
#ifndef REGION_H
#define REGION_H
#include "common/tensor.h"

// The parameters. Such a kernel's launch takes a region in place of a grid.
#define REGION GROUP(Region, region, uint4 region_origin, Extent region_extent)

// Declares the item's coordinates in the whole tensor. Items past the end of the region return.
#define COORDINATES_OR_RETURN(at) \
    uint4 at = unravel(global_id(), region_extent); \
    if (is_past_end(at, region_extent)) return; \
    at += region_origin

#endif
