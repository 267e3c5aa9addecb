// What the kernels share that merge several MUL_MATs of one src1, such as Q, K and V.
#ifndef MERGED_H
#define MERGED_H
#include "matmul/members.h"
#include "quant/weights.h"

// The types that occur among the members. If they are fewer, the last is repeated.
CONSTANT(Type, TYPE_0);
CONSTANT(Type, TYPE_1);
CONSTANT(Type, TYPE_2);
CONSTANT(Type, TYPE_3);
#define IS_MEMBER_TYPE(number) (TYPE_0 == number || TYPE_1 == number || TYPE_2 == number || TYPE_3 == number)

#define MEMBERS \
    WEIGHTS(weights_0), WEIGHTS(weights_1), WEIGHTS(weights_2), WEIGHTS(weights_3), MEMBER_RESULTS, uint4 member_types

// With the kernel's own parameters.
#define TYPE_OF(member) component_of(member, member_types)
#define WEIGHTS_OF(member) OF_MEMBER(member, weights_0, weights_1, weights_2, weights_3)
#define STRIDE_OF(member, axis) \
    OF_MEMBER(member, weights_0_strides.axis, weights_1_strides.axis, weights_2_strides.axis, weights_3_strides.axis)

// Does ACTION(type) with the member's type as a constant, so that there is a copy of the code for each type.
#define WITH_TYPE_OF(member, ACTION) \
    if (TYPE_3 != TYPE_2 && TYPE_OF(member) == TYPE_3) ACTION(TYPE_3); \
    else if (TYPE_2 != TYPE_1 && TYPE_OF(member) == TYPE_2) ACTION(TYPE_2); \
    else if (TYPE_1 != TYPE_0 && TYPE_OF(member) == TYPE_1) ACTION(TYPE_1); \
    else ACTION(TYPE_0)

#endif
