// The indices that sort each packed row, descending if MODE is set. A group takes one row.
#include "rank.h"

KERNEL argsort(global const float *source, global int *order, uint length) {
    local int keys[MAX_RANKED];
    source += get_group_id(0) * length;
    order += get_group_id(0) * length;
    for (uint i = ITEM; i < length; i += GROUP_SIZE) keys[i] = sort_key(source[i], MODE);
    barrier(CLK_LOCAL_MEM_FENCE);
    for (uint i = ITEM; i < length; i += GROUP_SIZE) order[rank_of(keys, length, i)] = i;
}
