// `mul_mat_vec_q_glu` for a narrow batch, in the integer mode of the matrix units.
#define IN_INTEGER_XMX
#define KERNEL_NAME mul_mat_vec_xmx_glu
#include "matmul/vec_glu.h"
