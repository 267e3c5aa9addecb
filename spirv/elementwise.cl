// Applies function number MODE to one run an item. The second operand is repeated to cover the first.
#include "constants.h"
#include "common/region.h"
#include "elementwise/functions.h"

KERNEL elementwise(ConstBytes first, Strides first_strides, ConstBytes second, Strides second_strides,
                   Extent second_extent, Bytes target, Strides target_strides, float4 parameters, REGION) {
    COORDINATES_OR_RETURN(at);
    const float4 x = load_vector(first + element_offset(at, first_strides), SOURCE_TYPE, SOURCE_WIDE);
    float4 y = 0;
    if (HAS_SECOND) {
        y = load_vector(second + element_offset(broadcast(at, second_extent), second_strides), SECOND_TYPE, SECOND_WIDE);
        if (!SECOND_WIDE) y = y.xxxx;
    }
    store_vector(target + element_offset(at, target_strides), TARGET_TYPE, SOURCE_WIDE, apply4(MODE, x, y, parameters));
}
