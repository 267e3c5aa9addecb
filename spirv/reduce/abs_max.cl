// A step of CONV_2D and CONV_3D on the matrix units: the largest finite magnitude in each group's share of a tensor.
// A second launch, of one group, merges those.
#include "common/reduce.h"
#include "common/tensor.h"

CONSTANT(Type, SRC_TYPE);

KERNEL abs_max(SRC(src), Extent shape,
               global float *dst // a value for each group
) {
    local float slots[REDUCTION_SLOTS];

    const uint count = element_count(shape);
    float maximum = 0;
    for (uint n = global_id(); n < count; n += (uint)get_num_groups(0) * GROUP_SIZE) {
        const float magnitude = fabs(load_element(src + element_offset(unravel(n, shape), src_strides), SRC_TYPE));
        maximum = fmax(maximum, magnitude < INFINITY ? magnitude : 0);
    }
    maximum = group_max(maximum, slots);
    if (LOCAL_ID == 0) dst[get_group_id(0)] = maximum;
}
