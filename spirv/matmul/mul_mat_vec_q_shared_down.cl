// `mul_mat_vec_q_moe_down` for one token, with the down MUL_MAT of the layer's shared expert, in any format.
#define KERNEL_NAME mul_mat_vec_q_shared_down
#define HAS_SHARED_EXPERT
#include "matmul/vec_moe_down.h"
