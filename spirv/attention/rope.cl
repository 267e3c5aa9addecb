// ROPE and ROPE_BACK: rotary position embedding. An item takes the same pair of ITEM_HEADS heads, which share its
// angle. Pairs that are not rotated are copied.
#include "attention/rope.h"
#include "common/region.h"

CONSTANT(Type, ELEMENT_TYPE);
CONSTANT(uint, ITEM_HEADS);
EXPORT(MAX_ITEM_HEADS, 4);

KERNEL rope(INPLACE_SRC(src), DST(dst), uint n_heads, uint n_tokens, ROTATION,
            REGION // of (pairs, heads / ITEM_HEADS, tokens, src's last size)
) {
    COORDINATES_OR_RETURN(at);
    at.y *= ITEM_HEADS;
    const uint pair = at.x, first_head = at.y, token = at.z;
    src += row_offset(at, src_strides);
    dst += row_offset(at, dst_strides);
    const Rotation rotation = ROTATION_FROM_PARAMETERS;
    const uint2 elements = pair_elements(rotation, pair);

    float2 values[MAX_ITEM_HEADS];
    FOR_EACH(i, ITEM_HEADS) {
        const ConstBytes head = src + (first_head + i < n_heads ? i * src_strides.y : 0);
        values[i] = (float2)(load_element(head + elements.x * src_strides.x, ELEMENT_TYPE),
                             load_element(head + elements.y * src_strides.x, ELEMENT_TYPE));
    }
    if (is_rotated(rotation, pair)) {
        const float2 phase = phase_of_pair(rotation, pair, token, n_tokens);
        FOR_EACH(i, ITEM_HEADS) values[i] = rotate_pair(values[i], phase);
    }
    FOR_EACH(i, ITEM_HEADS) {
        if (first_head + i < n_heads) {
            store_element(dst + i * dst_strides.y + elements.x * dst_strides.x, ELEMENT_TYPE, values[i].x);
            store_element(dst + i * dst_strides.y + elements.y * dst_strides.x, ELEMENT_TYPE, values[i].y);
        }
    }
}
