// Writes float rows in the target's format: where `ids` says if INDEXED, else in order.
// An item takes one block, or one run of a float target. Ids outside the target write nothing.
#define WITH_ENCODER
#include "constants.h"
FORMATS(float, quantized);
#include "common/region.h"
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
#ifdef FORMAT
    quantize_block((Floats){values, SOURCE_TYPE, SOURCE_WIDE}, target);
#else
    store_vector(target, TARGET_TYPE, SOURCE_WIDE, load_vector(values, SOURCE_TYPE, SOURCE_WIDE));
#endif
}
