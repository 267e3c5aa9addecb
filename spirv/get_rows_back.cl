// Each row of the target is the sum, in order, of the source's rows whose id names it. An item takes one run.
#include "constants.h"
#include "common/region.h"

KERNEL get_rows_back(ConstBytes restrict source, Strides source_strides, ConstBytes restrict ids, ulong id_step, uint count, Bytes target,
                     Strides target_strides, REGION) {
    COORDINATES_OR_RETURN(at);
    float4 sum = 0;
    for (uint i = 0; i < count; i++) {
        if (*(global const uint *)(ids + i * id_step) == at.y)
            sum += load_vector(source + at.x * source_strides.x + i * source_strides.y, SOURCE_TYPE, SOURCE_WIDE);
    }
    store_vector(target + element_offset(at, target_strides), TYPE_F32, SOURCE_WIDE, sum);
}
