// Q6_K as a second format of `mat_vec`: models in Q4_K_M and Q5_K_M keep it for the V of half their layers.
// It follows all uses of the module's own format, whose macros it takes over.
#undef BLOCK_VALUES
#undef BLOCK_BYTES
#undef SCALE_PER_HALF
#undef HAS_OFFSET
#undef FIELDS

#define later_block later_finer_block
#define load_nibbles load_finer_nibbles
#define half_unit finer_half_unit
#define unpack unpack_finer
#define add_unit_product add_finer_unit_product
#define add_block add_finer_block
#define add_slice add_finer_slice
#include "quant/formats/q6_k.h"
#include "matmul/row_slice.h"
#undef add_slice
