// Adds up the repetitions of the target's shape in the source. An item takes one run.
#include "constants.h"
#include "common/region.h"

KERNEL repeat_back(ConstBytes restrict source, Strides source_strides, Extent repeats, uint4 size, Bytes target,
                   Strides target_strides, REGION) {
    COORDINATES_OR_RETURN(at);
    float4 sum = 0;
    for (uint i = 0; i < repeats.s0 * repeats.s1 * repeats.s2 * repeats.s3; i++)
        sum += load_vector(source + element_offset(at + unravel(i, repeats) * size, source_strides), SOURCE_TYPE,
                        SOURCE_WIDE);
    store_vector(target + element_offset(at, target_strides), SOURCE_TYPE, SOURCE_WIDE, sum);
}
