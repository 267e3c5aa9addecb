// Turns a product's input into TARGET_TYPE for the matrix units. A group takes a column, gives it a gain of its
// own, and writes the inverse of that to `scales`. DEPTH is the run of `place_in_column`.
// Unless MODE is 0, the input is function MODE - 1 of the sources, and is stored in no other form.
// With INDEXED, the columns are the (slot, token) pairs in the order that `sort_by_expert` found.
// A group has no more sub-groups than those have lanes.
// Matrix units
#include "functions.h"
#include "halves.h"
#include "reduce.h"
#include "tensor.h"

INLINE uint2 four_halves(float4 values) {
    if (TARGET_TYPE == TYPE_F16) return (uint2)(pack_halves(values.x, values.y), pack_halves(values.z, values.w));
    return (uint2)(narrow(values.x, TYPE_BF16) | narrow(values.y, TYPE_BF16) << 16,
                   narrow(values.z, TYPE_BF16) | narrow(values.w, TYPE_BF16) << 16);
}

INLINE float8 eight_of_input(SharedSource row, ulong step, SharedSource second, uint first, uint length, float4 parameters) {
    const float8 x = load_eight(row, step, first, length, SOURCE_TYPE, SOURCE_WIDE);
    if (!MODE) return x;
    const float8 y = HAS_SECOND ? load_eight(second, step, first, length, SOURCE_TYPE, SOURCE_WIDE) : 0;
    return (float8)(apply4(MODE - 1, x.lo, y.lo, parameters), apply4(MODE - 1, x.hi, y.hi, parameters));
}

// size: values in a column, columns in a matrix, and the input's size in dimension 2
KERNEL to_halves(Source input, Strides strides, Source second, Strides second_strides, float4 parameters, Extent extent,
                 uint4 size, global const uint *restrict order, global uint2 *halves, global float *scales) {
    local float slots[REDUCTION_SLOTS];

    const uint number = get_group_id(0), matrix = number / size.y, column = number - matrix * size.y;
    uint4 at = unravel(INDEXED ? order[number] : number, extent);
    at.z %= size.z;
    const SharedSource values = input + row_offset(at, strides), others = second + row_offset(at, second_strides);

    float gain = 1;
    if (TARGET_TYPE == TYPE_F16) {
        float4 peaks = 0;
        for (uint first = 8 * ITEM; first < size.x; first += 8 * GROUP_SIZE) {
            const float8 eight = fabs(eight_of_input(values, strides.x, others, first, size.x, parameters));
            peaks = fmax(peaks, fmax(eight.lo, eight.hi));
        }
        gain = half_gain(group_max(fmax(fmax(peaks.x, peaks.y), fmax(peaks.z, peaks.w)), slots));
    }
    if (ITEM == 0) scales[number] = inverse_power(gain);

    const uint padded = (size.x + STAGE_VALUES - 1) / STAGE_VALUES * STAGE_VALUES;
    halves += (ulong)matrix * size.y * padded / 4;
    for (uint first = 8 * ITEM; first < padded; first += 8 * GROUP_SIZE) {
        float8 eight = 0;
        if (first < size.x) eight = eight_of_input(values, strides.x, others, first, size.x, parameters) * gain;
        FOR_EACH(side, 2) {
            const uint place = place_in_column(first + 4 * side, DEPTH);
            halves[((place / LINE_VALUES * size.y + column) * LINE_VALUES + place % LINE_VALUES) / 4] =
                four_halves(side ? eight.hi : eight.lo);
        }
    }
}
