// The gate and up MUL_MATs or MUL_MAT_IDs of a feed-forward layer in decode, with quantized weights of any formats.
#define KERNEL_NAME mul_mat_vec_q_glu
#include "matmul/vec_glu.h"
