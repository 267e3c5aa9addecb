// Rotary position embedding. An item takes one pair of each of ROWS heads, which share its angle. Pairs outside the
// rotated span are copied.
#include "constants.h"
#include "common/region.h"
#include "attention/rope.h"

#define MOST_HEADS 4

// `sizes` is (the heads, the tokens).
KERNEL rope(ConstBytes source, Strides source_strides, Bytes target, Strides target_strides, uint2 sizes, uint2 span,
            ROTATION_PARAMETERS, REGION) {
    COORDINATES_OR_RETURN(at);
    at.y *= ROWS;
    source += row_offset(at, source_strides);
    target += row_offset(at, target_strides);
    const uint2 elements = pair_elements(at.x, span);

    float2 values[MOST_HEADS];
    FOR_EACH(i, ROWS) {
        const ConstBytes head = source + (at.y + i < sizes.x ? i * source_strides.y : 0);
        values[i] = (float2)(load_element(head + elements.x * source_strides.x, SOURCE_TYPE),
                             load_element(head + elements.y * source_strides.x, SOURCE_TYPE));
    }
    if (at.x - span.x < span.y) {
        const float2 phase = phase_of_pair(at.x - span.x, at.z, sizes.y, ROTATION_ARGUMENTS);
        FOR_EACH(i, ROWS) values[i] = rotate_pair(values[i], phase);
    }
    FOR_EACH(i, ROWS) if (at.y + i < sizes.x) {
        store_element(target + i * target_strides.y + elements.x * target_strides.x, SOURCE_TYPE, values[i].x);
        store_element(target + i * target_strides.y + elements.y * target_strides.x, SOURCE_TYPE, values[i].y);
    }
}
