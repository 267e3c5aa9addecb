// The gradient of a soft-max, from its results and its scale, or if MODE is set that of an RMS norm, from its inputs and
// its epsilon. A group takes one row.
#include "constants.h"
#include "common/vec4.h"
#include "common/reduce.h"

KERNEL row_gradient(ConstBytes gradients, Strides gradient_strides, ConstBytes values, Strides value_strides,
                    Bytes target, Strides target_strides, float parameter, uint length, Extent rows) {
    local float slots[2][REDUCTION_SLOTS];
    const uint4 at = unravel(get_group_id(0), rows);
    gradients += row_offset(at, gradient_strides);
    values += row_offset(at, value_strides);
    target += row_offset(at, target_strides);

    float products = 0, squares = 0;
    for (uint first = 4 * LOCAL_ID; first < length; first += 4 * GROUP_SIZE) {
        const float4 x = load4(values, value_strides.x, first, length, TYPE_F32, SOURCE_WIDE);
        products = add_dot4(x, load4(gradients, gradient_strides.x, first, length, TYPE_F32, SOURCE_WIDE), products);
        squares = add_dot4(x, x, squares);
    }
    products = group_sum(products, slots[0]);
    const float mean_square = MODE ? group_sum(squares, slots[1]) / length + parameter : 1;

    for (uint first = 4 * LOCAL_ID; first < length; first += 4 * GROUP_SIZE) {
        const float4 x = load4(values, value_strides.x, first, length, TYPE_F32, SOURCE_WIDE);
        const float4 gradient = load4(gradients, gradient_strides.x, first, length, TYPE_F32, SOURCE_WIDE);
        const float4 result = MODE ? (gradient - x * (products / (mean_square * length))) * rsqrt(mean_square)
                                   : (gradient - products) * x * parameter;
        store4(target, target_strides.x, first, length, SOURCE_WIDE, result);
    }
}
