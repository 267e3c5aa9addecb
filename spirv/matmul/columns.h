// Which columns a work-group of a tiled product takes. With INDEXED they are (slot, token) pairs that share an expert,
// and `ids` is what `sort_by_expert` wrote.
#ifndef COLUMNS_H
#define COLUMNS_H
#include "matmul/mul_mat.h"

typedef struct {
    Matrices matrices;
    uint first, count, last;
    global const int *order;
} Columns;

INLINE Columns locate_columns(uint matrix, uint width, Strides weight_strides, Strides input_strides, uint4 size,
                              uint4 batch, global const int *ids, uint4 routing) {
    if (!INDEXED) {
        const uint first = (uint)get_group_id(1) * width;
        return (Columns){locate_matrices(matrix, weight_strides, input_strides, size, batch, 0, routing), first,
                         min(size.z - first, width), size.z - 1, 0};
    }
    const uint4 tile = ((global const uint4 *)ids)[get_group_id(1)];
    // The tuner replays a product with whatever table was left behind, so no number in it is trusted.
    const uint first = min(tile.y, size.z - 1);
    const bool has_expert = tile.x < routing.z;
    return (Columns){{has_expert ? tile.x * weight_strides.z : 0, 0, 0, has_expert}, first,
                     min(tile.z, min(size.z - first, width)), size.z - 1, ids + 4 * get_num_groups(1)};
}

#define LOCATE_COLUMNS(matrix, width)                                                                                  \
    locate_columns(matrix, width, weight_strides, input_strides, size, batch, ids, routing)

// The result's column for one of the group's. Past the last one, the last is repeated.
INLINE uint result_column(Columns columns, uint index) {
    const uint place = columns.first + min(index, columns.count - 1);
    return INDEXED ? min((uint)columns.order[place], columns.last) : place;
}

INLINE ulong input_offset(Columns columns, uint index, Strides input_strides, uint4 batch) {
    const uint column = result_column(columns, index);
    if (INDEXED) return column % batch.x % batch.y * input_strides.z + column / batch.x * input_strides.w;
    return columns.matrices.input + column * input_strides.y;
}

#endif
