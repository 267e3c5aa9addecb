// Lets `recurrence` update the states of several sequences in place. Nearly always, a sequence starts from the state in
// its own slot. One that does not may start from a slot that another replaces, so its state is first copied here.
// The grid is (groups that share a state, sequences).
#include "common/tensor.h"

KERNEL copy_displaced_states(global const float *restrict states, ulong state_stride, // in floats
                             global const uint *restrict ids, uint n_states,
                             uint first_slot, // that of the first sequence, which those of the others follow
                             global float *copies, uint state_values) {
    const uint sequence = get_group_id(1), id = min(ids[sequence], n_states - 1);
    if (id == first_slot + sequence) return;
#pragma unroll 4
    for (uint index = global_id(); index < state_values; index += (uint)get_num_groups(0) * GROUP_SIZE)
        copies[(ulong)sequence * state_values + index] = states[id * state_stride + index];
}
