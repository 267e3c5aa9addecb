// `mul_mat_vec_q` for a narrow batch, in the integer mode of the matrix units.
#define IN_INTEGER_XMX
#define KERNEL_NAME mul_mat_vec_xmx
#include "matmul/vec_single.h"
