// Turns a product's input into TARGET_TYPE for the matrix units. A group takes a column, gives it a gain of its
// own, and writes the inverse of that to `scales`. DEPTH is the run of `place_in_column`.
// Unless MODE is 0, the input is function MODE of the sources, and is stored in no other form.
// With INDEXED, the columns are the (slot, token) pairs in the order that `sort_by_expert` found.
// A group has no more sub-groups than those have lanes.
#include "constants.h"
#include "elementwise/functions.h"
#include "matmul/src1_f16.h"
#include "common/reduce.h"
#include "common/tensor.h"

INLINE uint2 four_halves(float4 values) {
    if (TARGET_TYPE == TYPE_F16) return (uint2)(pack_halves(values.x, values.y), pack_halves(values.z, values.w));
    return (uint2)(to_16_bits(values.x, TYPE_BF16) | to_16_bits(values.y, TYPE_BF16) << 16,
                   to_16_bits(values.z, TYPE_BF16) | to_16_bits(values.w, TYPE_BF16) << 16);
}

INLINE float8 eight_of_input(ConstBytes row, ulong step, ConstBytes second, uint first, uint length, float4 parameters) {
    const float8 x = load8(row, step, first, length, SOURCE_TYPE, SOURCE_WIDE);
    if (!MODE) return x;
    const float8 y = HAS_SECOND ? load8(second, step, first, length, SOURCE_TYPE, SOURCE_WIDE) : 0;
    return (float8)(apply4(MODE, x.lo, y.lo, parameters), apply4(MODE, x.hi, y.hi, parameters));
}

// size: values in a column, columns in a matrix, and the input's size in dimension 2
KERNEL to_halves(ConstBytes restrict input, Strides strides, ConstBytes restrict second, Strides second_strides, float4 parameters, Extent extent,
                 uint4 size, global const uint *restrict order, global uint2 *halves, global float *scales) {
    local float slots[REDUCTION_SLOTS];

    const uint number = get_group_id(0), matrix = number / size.y, column = number - matrix * size.y;
    uint4 at = unravel(INDEXED ? order[number] : number, extent);
    at.z %= size.z;
    const ConstBytes values = input + row_offset(at, strides), others = second + row_offset(at, second_strides);

    float gain = 1;
    if (TARGET_TYPE == TYPE_F16) {
        float4 peaks = 0;
        for (uint first = 8 * LOCAL_ID; first < size.x; first += 8 * GROUP_SIZE) {
            const float8 eight = fabs(eight_of_input(values, strides.x, others, first, size.x, parameters));
            peaks = fmax(peaks, fmax(eight.lo, eight.hi));
        }
        gain = f16_gain(group_max(fmax(fmax(peaks.x, peaks.y), fmax(peaks.z, peaks.w)), slots));
    }
    if (LOCAL_ID == 0) scales[number] = inverse_power(gain);

    const uint padded = (size.x + STAGE_VALUES - 1) / STAGE_VALUES * STAGE_VALUES;
    halves += (ulong)matrix * size.y * padded / 4;
    for (uint first = 8 * LOCAL_ID; first < padded; first += 8 * GROUP_SIZE) {
        float8 eight = 0;
        if (first < size.x) eight = eight_of_input(values, strides.x, others, first, size.x, parameters) * gain;
        FOR_EACH(side, 2) {
            const uint place = place_in_column(first + 4 * side, DEPTH);
            halves[((place / LINE_VALUES * size.y + column) * LINE_VALUES + place % LINE_VALUES) / 4] =
                four_halves(side ? eight.hi : eight.lo);
        }
    }
}
