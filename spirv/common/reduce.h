// Reductions over a work-group, in a fixed order. Every item must take part, and every item gets the result.
#ifndef REDUCE_H
#define REDUCE_H
#include "common/device.h"

// The largest group that can sum or find a maximum. A scan is limited to MAX_GROUP_SIZE.
EXPORT(MAX_REDUCING_GROUP_SIZE, 512);
// The length of the local array that each reduction needs for itself.
#define REDUCTION_SLOTS (MAX_REDUCING_GROUP_SIZE / SUB_GROUP)
#define HAS_MORE_SUB_GROUPS_THAN_LANES (GROUP_SIZE > SUB_GROUP * SUB_GROUP)

// Gives lane i the value of sub-group i, and `neutral` to the other lanes.
INLINE float gather_sub_groups(float value, float neutral, local float *slots) {
    if (LANE == 0) slots[LOCAL_ID / SUB_GROUP] = value;
    barrier(CLK_LOCAL_MEM_FENCE);
    return LANE < GROUP_SIZE / SUB_GROUP ? slots[LANE] : neutral;
}

// After `gather_sub_groups`, the same for the sub-groups from SUB_GROUP on.
INLINE float gather_later_sub_groups(float neutral, local const float *slots) {
    return SUB_GROUP + LANE < GROUP_SIZE / SUB_GROUP ? slots[SUB_GROUP + LANE] : neutral;
}

INLINE float group_sum(float value, local float *slots) {
    const float own = gather_sub_groups(sub_group_sum(value), 0, slots);
    return sub_group_sum(HAS_MORE_SUB_GROUPS_THAN_LANES ? own + gather_later_sub_groups(0, slots) : own);
}

INLINE float group_max(float value, local float *slots) {
    const float own = gather_sub_groups(sub_group_max(value), -INFINITY, slots);
    return sub_group_max(HAS_MORE_SUB_GROUPS_THAN_LANES ? fmax(own, gather_later_sub_groups(-INFINITY, slots)) : own);
}

typedef struct {
    float before; // the sum over the items before this one
    float total;
} Scan;

INLINE Scan sub_group_scan(float value) {
    Scan scan = {.before = 0, .total = value};
    UNROLL for (uint mask = 1; mask < SUB_GROUP; mask *= 2) {
        const float others = shuffle_xor(scan.total, mask);
        scan.before += LANE & mask ? others : 0;
        scan.total += others;
    }
    return scan;
}

INLINE Scan group_scan(float value, local float *slots) {
    const Scan own = sub_group_scan(value);
    const float totals = gather_sub_groups(own.total, 0, slots);
    const float earlier_sub_groups = sub_group_sum(LANE < LOCAL_ID / SUB_GROUP ? totals : 0);
    return (Scan){.before = own.before + earlier_sub_groups, .total = sub_group_sum(totals)};
}

#endif
