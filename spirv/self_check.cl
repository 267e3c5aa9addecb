// Exercises what `device.h` assumes of a device. The host knows each answer.
#include "reduce.h"

// `bytes` arrives at run time, so that the compiler cannot work the answers out itself.
KERNEL self_check(global float4 *answers, uint bytes) {
    local float slots[REDUCTION_SLOTS];
    answers[ITEM] = (float4)(lane_sum(ITEM), group_sum(ITEM, slots), shuffle_xor_bits(ITEM, 5),
                             dot_bytes(bytes, ITEM * 0x01000001u, half_to_float(bytes >> 16)));
}
