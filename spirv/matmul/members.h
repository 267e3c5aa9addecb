// The results of MUL_MATs that share a launch. The grid has the row tiles of one member after those of the other. A
// member's epilogue is the chain with its number.
#ifndef MEMBERS_H
#define MEMBERS_H
#include "common/tensor.h"

EXPORT(MAX_MEMBERS, 4);

// A member that is absent has no rows.
#define MEMBER_RESULTS \
    GROUP(MergedResults, results, NULLABLE global float *dst_0, NULLABLE global float *dst_1, \
          NULLABLE global float *dst_2, NULLABLE global float *dst_3, uint4 member_rows)

#define OF_MEMBER(member, first, second, third, fourth) \
    (member.index == 0 ? first : member.index == 1 ? second : member.index == 2 ? third : fourth)

typedef struct {
    uint index;
    uint first_row, n_rows; // the first is that of the group's tile
} Member;

// NVIDIA's compiler would turn a choice among the components into an array in memory.
INLINE uint component_of(Member member, uint4 each) {
    const uint4 own = each & as_uint4(member.index == (uint4)(0, 1, 2, 3));
    return own.x | own.y | own.z | own.w;
}

// For each member, the sum of those before it.
INLINE uint4 sums_before(uint4 each) { return (uint4)(0, each.x, each.x + each.y, each.x + each.y + each.z); }

INLINE Member member_of_tile(uint tile, uint tile_rows, uint4 member_rows) {
    const uint4 starts = sums_before((member_rows + tile_rows - 1) / tile_rows);
    Member member = {.index = (tile >= starts.y) + (tile >= starts.z) + (tile >= starts.w)};
    member.first_row = (tile - component_of(member, starts)) * tile_rows;
    member.n_rows = component_of(member, member_rows);
    return member;
}

// With the kernel's own parameters.
#define DST_OF(member) OF_MEMBER(member, dst_0, dst_1, dst_2, dst_3)

#endif
