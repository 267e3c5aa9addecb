// A convolution on the matrix units: `mul_mat_xmx` with an image's patches for the rows of src0.
#define KERNEL_NAME mul_mat_xmx_patches
#define SRC0_IS_PATCHES
#include "matmul/xmx_single.h"
