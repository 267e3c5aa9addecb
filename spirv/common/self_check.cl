// Computes no op. It exercises what `device.h` assumes of a device, and src/kernels/self_check.rs knows each answer.
#include "common/reduce.h"

// `bytes` arrives at run time, so that the compiler cannot work the answers out itself.
KERNEL self_check(global float4 *answers, uint bytes) {
    local float slots[REDUCTION_SLOTS];
    answers[LOCAL_ID] = (float4)(sub_group_sum(LOCAL_ID), group_sum(LOCAL_ID, slots), shuffle_xor_bits(LOCAL_ID, 5),
                                 dp4a(bytes, LOCAL_ID * 0x01000001u, half_to_float(bytes >> 16)));
}
