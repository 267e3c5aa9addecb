// `mul_mat_vec_q_merged` for a narrow batch, in the integer mode of the matrix units.
#define IN_INTEGER_XMX
#define KERNEL_NAME mul_mat_vec_xmx_merged
#include "matmul/vec_merged.h"
