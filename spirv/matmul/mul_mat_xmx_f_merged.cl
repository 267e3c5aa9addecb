// Several MUL_MATs of one src1 in prefill, with weights that are all F16 or all BF16.
#define KERNEL_NAME mul_mat_xmx_f_merged
#include "matmul/xmx_merged.h"
