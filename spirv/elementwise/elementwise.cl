// UNARY, GLU and the other element-wise ops, which are the rows of functions.h:
//
// - ADD, ADD1, SUB, MUL, DIV, SILU_BACK and SIGMOID_BACK;
// - FILL, SCALE, CLAMP, LEAKY_RELU, SQR, SQRT, LOG, SIN and COS;
// - of UNARY: ABS, SGN, NEG, STEP, TANH, ELU, RELU, SIGMOID, GELU, GELU_ERF, GELU_QUICK, SILU, HARDSWISH, HARDSIGMOID,
//   EXP, EXPM1, SOFTPLUS, XIELU, FLOOR, CEIL, ROUND and TRUNC;
// - of GLU: REGLU, GEGLU, GEGLU_ERF, GEGLU_QUICK, SWIGLU, SWIGLU_CLAMP and SWIGLU_OAI.
//
// An item takes one vector. `src1` is broadcast over `src0`.
#include "common/region.h"
#include "elementwise/functions.h"

CONSTANT(Function, FUNCTION);
CONSTANT(Type, SRC0_TYPE);
CONSTANT(Type, SRC1_TYPE);
CONSTANT(Type, DST_TYPE);
CONSTANT(Bool, HAS_SRC1);
// Whether a vector is four elements, or one.
CONSTANT(Bool, VECTORIZED);
// Otherwise one element of `src1` goes with a whole vector of `src0`.
CONSTANT(Bool, SRC1_VECTORIZED);

KERNEL elementwise(INPLACE_SRC(src0), OPTIONAL_INPLACE_SRC(src1),
                   Extent src1_extent, // in vectors
                   DST(dst),
                   float4 parameters, // the function's `p`
                   REGION) {
    COORDINATES_OR_RETURN(at);
    const float4 x = load_vector(src0 + element_offset(at, src0_strides), SRC0_TYPE, VECTORIZED);
    float4 y = 0;
    if (HAS_SRC1) {
        y = load_vector(src1 + element_offset(broadcast(at, src1_extent), src1_strides), SRC1_TYPE, SRC1_VECTORIZED);
        if (!SRC1_VECTORIZED) y = y.xxxx;
    }
    store_vector(dst + element_offset(at, dst_strides), DST_TYPE, VECTORIZED, apply4(FUNCTION, x, y, parameters));
}
