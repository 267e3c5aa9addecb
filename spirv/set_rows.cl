// Writes float rows in the target's format: where `ids` says if INDEXED, else in order.
// An item takes one block, or one run of a float target. Ids outside the target write nothing.
#include "constants.h"
FORMATS(float, quantized);
#include "common/region.h"
#include "quant/encode/fitting.h"
#include "quant/encode/grid_fitting.h"

#include "quant/format.h"

KERNEL set_rows(ConstBytes restrict source, Strides source_strides, ConstBytes restrict ids, Strides id_strides, Extent id_extent, Bytes target,
                Strides target_strides, uint target_rows, REGION) {
    COORDINATES_OR_RETURN(at);
    const ConstBytes values = source + element_offset(at, source_strides);
    if (INDEXED) {
        const ConstBytes id = ids + row_offset(broadcast(at, id_extent), id_strides);
        const ulong row = SECOND_TYPE == TYPE_I64 ? *(global const long *)id : *(global const int *)id;
        if (row >= target_rows) return;
        at.y = row;
    }
    target += element_offset(at, target_strides);
#if defined IS_CACHE_TYPE
    float8 eights[4];
    UNROLL for (uint i = 0; i < 4; i++) {
        eights[i] = load8(values, type_size(SOURCE_TYPE), 8 * i, BLOCK_VALUES, SOURCE_TYPE, SOURCE_WIDE);
    }
    pack((float16)(eights[0], eights[1]), (float16)(eights[2], eights[3]), (global ushort *)target);
#elif defined FORMAT
    EACH(i, BLOCK_BYTES) target[i] = 0;
    encode(values, target);
#else
    store_vector(target, TARGET_TYPE, SOURCE_WIDE, load_vector(values, SOURCE_TYPE, SOURCE_WIDE));
#endif
}
