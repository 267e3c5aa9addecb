// MUL_MAT and MUL_MAT_ID of quantized weights with a few columns, as in decode.
#define KERNEL_NAME mul_mat_vec_q
#include "matmul/vec_single.h"
