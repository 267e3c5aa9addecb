// Weights as a kernel's parameters. They come together with their layout, which `block.h` describes, so that no launch
// can pass reordered weights for plain ones. They also choose among the kernel's FORMATS, if it has any.
#ifndef WEIGHTS_H
#define WEIGHTS_H
#include "common/tensor.h"

// All rows have one layout. A kernel that takes these declares `CONSTANT(Bool, REORDERED)`, which they set. If it takes
// several, they have the same layout, and the first chooses the format.
#define WEIGHTS(name) GROUP(Weights, name, ConstBytes restrict name, Strides name##_strides)

// The first `name_reordered_rows` of each matrix are reordered, and the others are plain.
#define MIXED_WEIGHTS(name) \
    GROUP(MixedWeights, name, ConstBytes restrict name, Strides name##_strides, uint name##_reordered_rows)

#endif
