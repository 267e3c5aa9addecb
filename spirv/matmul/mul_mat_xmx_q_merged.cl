// Several MUL_MATs of one src1 in prefill, with quantized weights of any formats.
#define USES_FORMAT(number) IS_MEMBER_TYPE(number)
#define KERNEL_NAME mul_mat_xmx_q_merged
#include "matmul/xmx_merged.h"
