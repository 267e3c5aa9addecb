// Which columns a work-group of a prefill matmul takes.
#ifndef COLUMNS_H
#define COLUMNS_H
#include "matmul/mul_mat.h"
#include "moe/sorted_pairs.h"

#ifdef HAS_NO_EXPERTS
#define SORTED_BY_EXPERT false
#else
// Whether the columns are (slot, token) pairs that share an expert. The kernel's SORTED_PAIRS then say which.
CONSTANT(Bool, SORTED_BY_EXPERT);
#endif

typedef struct {
    Operands operands;
    uint first, count;
    uint last; // of the whole matrix
    global const uint *order;
} Columns;

#define BAND_TILES 8

// The group's tile of rows and of columns. Groups start in the order of their ids, and here those go across a band of
// column tiles before they go down the rows. So the groups that run together find each other's weights in L2.
INLINE uint2 tile_of_group(void) {
    const uint2 group = (uint2)((uint)get_group_id(0), (uint)get_group_id(1));
    const uint n_column_tiles = get_num_groups(1);
    if (SORTED_BY_EXPERT || n_column_tiles == 1) return group;
    const uint first = group.y / BAND_TILES * BAND_TILES, width = min(n_column_tiles - first, (uint)BAND_TILES);
    const uint in_band = (group.y - first) * (uint)get_num_groups(0) + group.x, row_tile = in_band / width;
    return (uint2)(row_tile, first + in_band - row_tile * width);
}

INLINE Columns locate_columns(uint matrix, uint tile_columns, uint n_columns, uint dst_stride, Batch batch,
                              Strides src0_strides, Strides src1_strides, global const uint4 *sorted_tiles,
                              global const uint *sorted_order) {
    if (!SORTED_BY_EXPERT) {
        // A MUL_MAT_ID that is not sorted has one column, and so never comes here. Saying so spares the code for it.
        batch.ids = 0;
        const uint first = tile_of_group().y * tile_columns;
        return (Columns){.operands = locate_operands(matrix, batch, src0_strides, src1_strides, n_columns, dst_stride),
                         .first = first,
                         .count = min(n_columns - first, tile_columns),
                         .last = n_columns - 1};
    }
    // The tuner replays a matmul with whatever table was left behind, so no number in it is trusted.
    const ExpertTile tile = unpack_expert_tile(sorted_tiles[get_group_id(1)]);
    const uint first = min(tile.first, n_columns - 1);
    const bool has_expert = tile.expert < batch.n_experts;
    return (Columns){.operands = {.src0 = has_expert ? tile.expert * src0_strides.z : 0, .has_expert = has_expert},
                     .first = first,
                     .count = min(tile.count, min(n_columns - first, tile_columns)),
                     .last = n_columns - 1,
                     .order = sorted_order};
}

// With the kernel's own parameters.
#define LOCATE_COLUMNS(matrix, tile_columns, src0_strides) \
    locate_columns(matrix, tile_columns, n_columns, dst_stride, BATCH, src0_strides, src1_strides, sorted_tiles, \
                   sorted_order)

// The column of dst for one of the group's. Past the last one, the last is repeated.
INLINE uint dst_column(Columns columns, uint index) {
    const uint position = columns.first + min(index, columns.count - 1);
    return SORTED_BY_EXPERT ? min(columns.order[position], columns.last) : position;
}

// For the epilogue. `column` is one that `dst_column` gave. Call it outside any branch, or the elements cannot share
// its division.
INLINE uint4 coordinates_in_column(uint row, uint column, uint matrix, uint ne2) {
    return SORTED_BY_EXPERT ? dst_coordinates(row, 0, column, ne2) : dst_coordinates(row, column, matrix, ne2);
}

// Where that column starts in src1, in bytes.
INLINE ulong src1_offset(Columns columns, uint index, Batch batch, Strides src1_strides) {
    const uint column = dst_column(columns, index);
    if (!SORTED_BY_EXPERT) return columns.operands.src1 + column * src1_strides.y;
    const uint slot = column % batch.ne2, token = column / batch.ne2;
    return slot % batch.ne12 * src1_strides.z + token * src1_strides.w;
}

#endif
