// `mul_mat_vec_q_glu` for one token's experts, with the gate and up of the layer's shared expert, in any formats.
#define KERNEL_NAME mul_mat_vec_q_shared_glu
#define HAS_SHARED_EXPERT
#include "matmul/vec_glu.h"
