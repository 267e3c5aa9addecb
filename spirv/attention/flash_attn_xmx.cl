// FLASH_ATTN_EXT on the matrix units: for prefill, and for decode once there are many keys.
#include "common/matrix.h"

USES_MATRIX_UNITS;

// A sub-group has the scores of MAX_STEP_KEYS keys in its registers. With registers to spare it loads further ahead.
// KEEPS_ADDRESSES lets the compiler keep in registers what is the same for every stage; see `opaque_zero`.
#ifdef NVIDIA
#define MAX_STEP_KEYS 32
#define HAS_SPARE_REGISTERS (SLICE_VALUES <= 128)
// Narrower slices share a core's registers with a second group.
#define KEEPS_ADDRESSES (HAS_SPARE_REGISTERS && SLICE_VALUES > 64)
#else
#define MAX_STEP_KEYS 16
#define HAS_SPARE_REGISTERS (SLICE_VALUES <= 64)
#define KEEPS_ADDRESSES 0
#endif

#define KERNEL_NAME flash_attn_xmx
#include "attention/flash_attn_tiles.h"
