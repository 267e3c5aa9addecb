// Scales each row to a mean square of 1, after removing its mean if MODE is set. A group takes one row, in runs.
#include "reduce.h"
#include "tensor.h"

INLINE float4 centered_run(SharedSource at, float mean) {
    const float4 run = load_run(at, SOURCE_TYPE, SOURCE_WIDE) - mean;
    return SOURCE_WIDE ? run : (float4)(run.x, 0, 0, 0);
}

// `rows` is (1, the other three sizes).
KERNEL norm(SharedSource source, Strides source_strides, Target target, Strides target_strides, Extent rows, uint runs,
            float epsilon) {
    local float mean_slots[REDUCTION_SLOTS], square_slots[REDUCTION_SLOTS];

    const uint4 at = unravel(get_group_id(0), rows);
    source += row_offset(at, source_strides);
    target += row_offset(at, target_strides);
    const float length = SOURCE_WIDE ? 4 * runs : runs;

    float mean = 0;
    if (MODE) {
        for (uint i = ITEM; i < runs; i += GROUP_SIZE) mean = add_dot4(centered_run(source + i * source_strides.x, 0), 1, mean);
        mean = group_sum(mean, mean_slots) / length;
    }
    float squares = 0;
    for (uint i = ITEM; i < runs; i += GROUP_SIZE) {
        const float4 run = centered_run(source + i * source_strides.x, mean);
        squares = add_dot4(run, run, squares);
    }
    const float scale = rsqrt(group_sum(squares, square_slots) / length + epsilon);
    for (uint i = ITEM; i < runs; i += GROUP_SIZE) {
        const float4 run = centered_run(source + i * source_strides.x, mean) * scale;
        store_run(target + i * target_strides.x, SOURCE_TYPE, SOURCE_WIDE, run);
    }
}
