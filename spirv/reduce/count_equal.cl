// COUNT_EQUAL: how many elements of two I32 tensors agree. They hold a label for each sample of a batch, so one group
// is enough.
#include "common/tensor.h"

KERNEL count_equal(SRC(src0), SRC(src1), global long *dst, Extent shape) {
    local uint total;
    if (LOCAL_ID == 0) total = 0;
    barrier(CLK_LOCAL_MEM_FENCE);

    uint count = 0;
    for (uint n = LOCAL_ID; n < element_count(shape); n += GROUP_SIZE) {
        const uint4 at = unravel(n, shape);
        count += *(global const int *)(src0 + element_offset(at, src0_strides)) ==
                 *(global const int *)(src1 + element_offset(at, src1_strides));
    }
    atomic_add(&total, count);
    barrier(CLK_LOCAL_MEM_FENCE);
    if (LOCAL_ID == 0) *dst = total;
}
