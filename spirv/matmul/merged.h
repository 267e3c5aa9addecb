// What the kernels share that merge several MUL_MATs of one src1 in decode, such as Q, K and V. The grid has the row
// tiles of one member after those of the other. A member's epilogue is the chain with its number.
#ifndef MERGED_H
#define MERGED_H
#include "quant/weights.h"

EXPORT(MAX_MEMBERS, 4);

// The types that occur among the members. If they are fewer, the last is repeated.
CONSTANT(Type, TYPE_0);
CONSTANT(Type, TYPE_1);
CONSTANT(Type, TYPE_2);
CONSTANT(Type, TYPE_3);

// A member that is absent has no rows.
#define MEMBERS \
    WEIGHTS(weights_0), WEIGHTS(weights_1), WEIGHTS(weights_2), WEIGHTS(weights_3), \
        GROUP(MergedResults, results, NULLABLE global float *dst_0, NULLABLE global float *dst_1, \
              NULLABLE global float *dst_2, NULLABLE global float *dst_3, uint4 member_rows, uint4 member_types)

#define OF_MEMBER(member, first, second, third, fourth) \
    (member == 0 ? first : member == 1 ? second : member == 2 ? third : fourth)

typedef struct {
    uint index;
    Type type;
    uint first_row, n_rows; // the first is that of the group's tile
} Member;

INLINE Member member_of_group(uint tile_rows, uint4 member_rows, uint4 member_types) {
    const uint4 tiles = (member_rows + tile_rows - 1) / tile_rows;
    const uint4 starts = (uint4)(0, tiles.x, tiles.x + tiles.y, tiles.x + tiles.y + tiles.z);
    const uint tile = get_group_id(0), index = (tile >= starts.y) + (tile >= starts.z) + (tile >= starts.w);
    return (Member){.index = index,
                    .type = OF_MEMBER(index, member_types.x, member_types.y, member_types.z, member_types.w),
                    .first_row = (tile - OF_MEMBER(index, starts.x, starts.y, starts.z, starts.w)) * tile_rows,
                    .n_rows = OF_MEMBER(index, member_rows.x, member_rows.y, member_rows.z, member_rows.w)};
}

// With the kernel's own parameters.
#define WEIGHTS_OF(member) OF_MEMBER(member.index, weights_0, weights_1, weights_2, weights_3)
#define ROW_BYTES_OF(member) \
    OF_MEMBER(member.index, weights_0_strides.y, weights_1_strides.y, weights_2_strides.y, weights_3_strides.y)
#define DST_OF(member) OF_MEMBER(member.index, dst_0, dst_1, dst_2, dst_3)

// Does ACTION(type) with the member's type as a constant, so that there is a copy of the code for each type.
#define WITH_TYPE_OF(member, ACTION) \
    if (TYPE_3 != TYPE_2 && member.type == TYPE_3) ACTION(TYPE_3); \
    else if (TYPE_2 != TYPE_1 && member.type == TYPE_2) ACTION(TYPE_2); \
    else if (TYPE_1 != TYPE_0 && member.type == TYPE_1) ACTION(TYPE_1); \
    else ACTION(TYPE_0)

#endif
