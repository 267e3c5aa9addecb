// Convolves each channel over time with its own DEPTH taps. The source runs by token and the result by channel, so a
// group turns a tile of ROWS channels and COLUMNS tokens in SLM. With HAS_SECOND a bias is added, and with MODE
// SiLU follows.
#include "constants.h"
#include "elementwise/functions.h"
#include "common/tensor.h"

#define PITCH (COLUMNS | 1)

// `sizes` is (the channels, the tokens), and `tiles` (those across the channels, across the tokens, the sequences, 1).
KERNEL causal_convolution(ConstBytes restrict source, Strides source_strides, ConstBytes restrict taps, Strides tap_strides,
                          global const float *restrict biases, Bytes target, Strides target_strides, uint2 sizes,
                          Extent tiles) {
    local float tile[32 * 33];
    const uint4 at = unravel(get_group_id(0), tiles);
    const uint2 corner = at.xy * (uint2)(ROWS, COLUMNS);

    FOR_EACH(i, ROWS * COLUMNS / GROUP_SIZE) {
        const uint n = i * GROUP_SIZE + LOCAL_ID;
        const uint2 place = min(corner + (uint2)(n / COLUMNS, n % COLUMNS), sizes - 1);
        const ConstBytes window = source + element_offset((uint4)(place.yx, at.z, 0), source_strides);
        float sum = 0;
        for (uint tap = 0; tap < DEPTH; tap++)
            sum += ((global const float *)window)[tap] * ((global const float *)(taps + place.x * tap_strides.y))[tap];
        if (HAS_SECOND) sum += biases[place.x];
        tile[n / COLUMNS * PITCH + n % COLUMNS] = MODE ? sum * sigmoid(sum) : sum;
    }
    if (COLUMNS > 1) barrier(CLK_LOCAL_MEM_FENCE);
    FOR_EACH(i, ROWS * COLUMNS / GROUP_SIZE) {
        const uint n = i * GROUP_SIZE + LOCAL_ID;
        const uint2 place = corner + (uint2)(n % ROWS, n / ROWS);
        const Bytes value = target + element_offset((uint4)(place, at.z, 0), target_strides);
        if (all(place < sizes)) store_element(value, TYPE_F32, tile[n % ROWS * PITCH + n / ROWS]);
    }
}
