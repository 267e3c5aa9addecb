// MUL_MAT and MUL_MAT_ID in prefill, on the matrix units.
#define KERNEL_NAME mul_mat_xmx
#include "matmul/xmx_single.h"

FORMATS(float, quantized);
