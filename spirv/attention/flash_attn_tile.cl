// FLASH_ATTN_EXT without matrix units: flash_attn_xmx, with its tiles multiplied by the vector engines.
#define WITHOUT_MATRIX_UNITS
#include "common/matrix.h"

#define MAX_STEP_KEYS 16
#define KEEPS_ADDRESSES 0
#define HAS_SPARE_REGISTERS 0

#define KERNEL_NAME flash_attn_tile
#include "attention/flash_attn_tiles.h"
