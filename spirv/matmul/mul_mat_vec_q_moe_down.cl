// An MoE layer's down MUL_MAT_ID in decode, with the sum over each token's experts.
#define KERNEL_NAME mul_mat_vec_q_moe_down
#include "matmul/vec_moe_down.h"
