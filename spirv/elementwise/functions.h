// The element-wise functions, one a row, under ggml's names. The build turns the rows into a table for Rust, so a new
// row is a new op.
//
// A row is F(name, operands, first word, words, value). The operands are `x` and `y`. The function's float parameters,
// `p.x` to `p.w`, are that many words of the node's `op_params`, from the first word on:
//   0   an op of its own
//   1   a function of ggml's op UNARY, whose word 0 names the function
//   2   a function of ggml's op GLU, whose word 1 also says whether the halves of a row are swapped
#ifndef FUNCTIONS_H
#define FUNCTIONS_H
#include "common/device.h"

// No function here may have a plain `-x`. If what is computed from that crosses a barrier, as in a prologue, Intel's
// CPU runtime (2026.2) gives all the items of a group the last one's value.
INLINE float negated(float x) { return copysign(x, signbit(x) ? 1.0f : -1.0f); }
INLINE float sigmoid(float x) { return 1 / (1 + exp(0 - x)); }
// tanh(t) + 1 is 2 * sigmoid(2 * t).
INLINE float gelu(float x) { return x * sigmoid(1.5957691216f * x * (1 + 0.044715f * x * x)); }
INLINE float gelu_erf(float x) { return 0.5f * x * (1 + erf(x * M_SQRT1_2_F)); }
INLINE float gelu_quick(float x) { return x * sigmoid(1.702f * x); }
INLINE float softplus(float x) { return x > 20 ? x : log1p(exp(x)); }
INLINE float hard_sigmoid(float x) { return clamp((x + 3) / 6, 0.0f, 1.0f); }

#define FUNCTIONS(F) \
    F(ADD, 2, 0, 0, x + y) \
    F(ADD1, 2, 0, 0, x + y) \
    F(SUB, 2, 0, 0, x - y) \
    F(MUL, 2, 0, 0, x * y) \
    F(DIV, 2, 0, 0, x / y) \
    F(SILU_BACK, 2, 0, 0, x * sigmoid(y) * (1 + y * (1 - sigmoid(y)))) \
    F(SIGMOID_BACK, 2, 0, 0, x * sigmoid(y) * (1 - sigmoid(y))) \
    F(FILL, 1, 0, 1, p.x) \
    F(SCALE, 1, 0, 2, x * p.x + p.y) \
    F(CLAMP, 1, 0, 2, fmax(fmin(x, p.y), p.x)) \
    F(LEAKY_RELU, 1, 0, 1, x > 0 ? x : x * p.x) \
    F(SQR, 1, 0, 0, x * x) \
    F(SQRT, 1, 0, 0, sqrt(x)) \
    F(LOG, 1, 0, 0, log(x)) \
    F(SIN, 1, 0, 0, sin(x)) \
    F(COS, 1, 0, 0, cos(x)) \
    F(ABS, 1, 1, 0, fabs(x)) \
    F(SGN, 1, 1, 0, sign(x)) \
    F(NEG, 1, 1, 0, negated(x)) \
    F(STEP, 1, 1, 0, x > 0 ? 1.0f : 0.0f) \
    F(TANH, 1, 1, 0, tanh(x)) \
    F(ELU, 1, 1, 0, x > 0 ? x : expm1(x)) \
    F(RELU, 1, 1, 0, fmax(x, 0)) \
    F(SIGMOID, 1, 1, 0, sigmoid(x)) \
    F(GELU, 1, 1, 0, gelu(x)) \
    F(GELU_ERF, 1, 1, 0, gelu_erf(x)) \
    F(GELU_QUICK, 1, 1, 0, gelu_quick(x)) \
    F(SILU, 1, 1, 0, x * sigmoid(x)) \
    F(HARDSWISH, 1, 1, 0, x * hard_sigmoid(x)) \
    F(HARDSIGMOID, 1, 1, 0, hard_sigmoid(x)) \
    F(EXP, 1, 1, 0, exp(x)) \
    F(EXPM1, 1, 1, 0, expm1(x)) \
    F(SOFTPLUS, 1, 1, 0, softplus(x)) \
    F(XIELU, 1, 1, 4, p.z * x + (x > 0 ? p.y * x * x : p.x * (expm1(fmin(x, p.w)) - x))) \
    F(FLOOR, 1, 1, 0, floor(x)) \
    F(CEIL, 1, 1, 0, ceil(x)) \
    F(ROUND, 1, 1, 0, round(x)) \
    F(TRUNC, 1, 1, 0, trunc(x)) \
    F(REGLU, 2, 2, 0, fmax(x, 0) * y) \
    F(GEGLU, 2, 2, 0, gelu(x) * y) \
    F(GEGLU_ERF, 2, 2, 0, gelu_erf(x) * y) \
    F(GEGLU_QUICK, 2, 2, 0, gelu_quick(x) * y) \
    F(SWIGLU, 2, 2, 0, x * sigmoid(x) * y) \
    F(SWIGLU_CLAMP, 2, 2, 2, fmin(x, p.y) * sigmoid(fmin(x, p.y)) * clamp(y, -p.y, p.y)) \
    F(SWIGLU_OAI, 2, 2, 2, fmin(x, p.y) * sigmoid(p.x * fmin(x, p.y)) * (clamp(y, -p.y, p.y) + 1))

#define FUNCTION_NAME(name, operands, first_word, words, value) FUNCTION_##name,
typedef enum { FUNCTION_NONE, FUNCTIONS(FUNCTION_NAME) } Function;
EXPORT_ENUM(Function);

#ifdef DESCRIBE
// clang-format off
#define FUNCTION_MARK(name, operands, first_word, words, value) @function(name, operands, first_word, words)
FUNCTIONS(FUNCTION_MARK)
// clang-format on
#endif

#define FUNCTION_CASE(name, operands, first_word, words, value) \
    case FUNCTION_##name: return value;
INLINE float apply(uint function, float x, float y, float4 p) {
    switch (function) { FUNCTIONS(FUNCTION_CASE) }
    // FUNCTION_NONE.
    return x;
}

INLINE float4 apply4(uint function, float4 x, float4 y, float4 p) {
    return (float4)(apply(function, x.x, y.x, p), apply(function, x.y, y.y, p), apply(function, x.z, y.z, p),
                    apply(function, x.w, y.w, p));
}

#endif
