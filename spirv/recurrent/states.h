// Where the kernels of a recurrence find each sequence's initial state, and where they leave the later ones. States are
// indexed by (column, row, head, sequence).
#ifndef STATES_H
#define STATES_H
#include "common/tensor.h"

// `ids` names the state that each sequence starts from, if that is not its own, out of `n_states`. `displaced` is from
// `copy_displaced_states`.
#define STATE_CHOICE \
    GROUP(StateChoice, choice, NULLABLE global const uint *restrict ids, uint n_states, \
          NULLABLE ConstBytes restrict displaced, ulong displaced_stride, uint displaced_first_slot)

INLINE ConstBytes initial_state(uint sequence, ConstBytes states, ulong stride, global const uint *ids, uint n_states,
                                ConstBytes displaced, ulong displaced_stride, uint displaced_first_slot) {
    const uint slot = ids ? min(ids[sequence], n_states - 1) : sequence;
    const bool is_displaced = displaced && slot != displaced_first_slot + sequence;
    return is_displaced ? displaced + sequence * displaced_stride : states + slot * stride;
}

// With the kernel's own parameters.
#define INITIAL_STATE(sequence) \
    initial_state(sequence, states, states_strides.w, ids, n_states, displaced, displaced_stride, displaced_first_slot)

// The states after each of the last `snapshots_count` tokens. The newest lies at `snapshots_offset`, and each older one
// `snapshots_step` bytes further on. An item reads its part of the initial state before it writes any.
#define SNAPSHOTS \
    GROUP(SnapshotLayout, snapshots, Bytes snapshots, ulong snapshots_offset, long snapshots_step, \
          Strides snapshots_strides, uint snapshots_count)

// q and k are broadcast over the heads and the sequences.
#define QK_BROADCAST \
    GROUP(QkBroadcast, broadcast, uint n_q_heads, uint sequences_per_q, uint n_k_heads, uint sequences_per_k)

#endif
