// A recurrence's rate and decay. A chain may compute them, if they have one value for each head and token.
#ifndef GATES_H
#define GATES_H
#include "elementwise/chain.h"

enum { CHAIN_OF_RATE, CHAIN_OF_DECAY };

INLINE float load_at(ConstBytes src, Strides strides, uint4 at) {
    return load_element(src + element_offset(at, strides), TYPE_F32);
}

// `src` is null if the chain computes the gate.
INLINE float gate_at(ConstBytes src, Strides strides, const Chains *chains, uint chain, uint4 at) {
    return !HAS_ANY_CHAIN || src ? load_at(src, strides, at) : chain_at(chains, chain, at, 0);
}

#endif
