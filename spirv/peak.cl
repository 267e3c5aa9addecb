// The largest finite magnitude in each group's share of a tensor. A second launch, of one group, merges those.
#include "constants.h"
#include "common/reduce.h"
#include "common/tensor.h"

KERNEL peak(ConstBytes restrict source, Strides strides, Extent extent, global float *peaks) {
    local float slots[REDUCTION_SLOTS];

    const uint count = extent.s0 * extent.s1 * extent.s2 * extent.s3;
    float largest = 0;
    for (uint n = global_id(); n < count; n += (uint)get_num_groups(0) * GROUP_SIZE) {
        const float size = fabs(load_element(source + element_offset(unravel(n, extent), strides), SOURCE_TYPE));
        largest = fmax(largest, size < INFINITY ? size : 0);
    }
    largest = group_max(largest, slots);
    if (LOCAL_ID == 0) peaks[get_group_id(0)] = largest;
}
