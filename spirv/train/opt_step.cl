// OPT_STEP_ADAMW and OPT_STEP_SGD, in place, on contiguous F32 tensors. An item takes one element or vector.
#include "common/region.h"

typedef enum { OPTIMIZER_SGD, OPTIMIZER_ADAMW } Optimizer;

CONSTANT(Optimizer, OPTIMIZER);
CONSTANT(Bool, VECTORIZED);

// The elements of `params`, in ggml's order. The learning rate comes first for both optimizers.
enum { LEARNING_RATE, ADAMW_BETA1, ADAMW_BETA2, ADAMW_EPS, ADAMW_WEIGHT_DECAY, ADAMW_M_CORRECTION, ADAMW_V_CORRECTION };
enum { SGD_WEIGHT_DECAY = 1 };
EXPORT(N_ADAMW_PARAMS, 7);
EXPORT(N_SGD_PARAMS, 2);

KERNEL opt_step(Bytes weights, ConstBytes restrict grad,
                Bytes m,         // AdamW's running mean of the gradients; SGD does not touch it
                Bytes v,         // the same of their squares
                Strides strides, // of all four
                global const float *restrict params, REGION) {
    COORDINATES_OR_RETURN(at);
    const ulong offset = element_offset(at, strides);
    float4 step = load_vector(grad + offset, TYPE_F32, VECTORIZED);
    if (OPTIMIZER == OPTIMIZER_ADAMW) {
        const float beta1 = params[ADAMW_BETA1], beta2 = params[ADAMW_BETA2];
        const float4 new_m = load_vector(m + offset, TYPE_F32, VECTORIZED) * beta1 + step * (1 - beta1);
        const float4 new_v = load_vector(v + offset, TYPE_F32, VECTORIZED) * beta2 + step * step * (1 - beta2);
        store_vector(m + offset, TYPE_F32, VECTORIZED, new_m);
        store_vector(v + offset, TYPE_F32, VECTORIZED, new_v);
        step = new_m * params[ADAMW_M_CORRECTION] / (sqrt(new_v * params[ADAMW_V_CORRECTION]) + params[ADAMW_EPS]);
    }
    const float rate = params[LEARNING_RATE];
    const float decay = params[OPTIMIZER == OPTIMIZER_ADAMW ? ADAMW_WEIGHT_DECAY : SGD_WEIGHT_DECAY];
    const float4 decayed = load_vector(weights + offset, TYPE_F32, VECTORIZED) * (1 - rate * decay);
    store_vector(weights + offset, TYPE_F32, VECTORIZED, decayed - rate * step);
}
