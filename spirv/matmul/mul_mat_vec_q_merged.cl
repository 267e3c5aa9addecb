// Several MUL_MATs of one src1 in decode, with quantized weights of any formats.
#define KERNEL_NAME mul_mat_vec_q_merged
#include "matmul/vec_merged.h"
