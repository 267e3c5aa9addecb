// All that happens to Q, K and V between their products and attention: norm, rotation and the write to the cache.
// A group takes one head of one token; the grid is (the heads of all three, tokens). An item takes up to four pairs.
#include "constants.h"
#include "common/reduce.h"
#include "attention/rope.h"
#include "common/tensor.h"

#define ITEM_PAIRS 4

enum { ROW_OF_TOKEN, ROW_FROM_IDS, PLACES_FROM_IDS };

// strides: the source's between heads and between tokens, then the target's between heads and between rows
// weights: null, or those of an RMS norm over the head
// shape:   heads, whether they are rotated, the target's type, and how `ids` say where they go
#define STREAM(name)                                                                                                   \
    ConstBytes name##_source, Bytes name##_target, ulong4 name##_strides,                                           \
        global const float *restrict name##_weights, float name##_epsilon, global const ulong *restrict name##_ids,    \
        uint name##_rows, uint4 name##_shape

#define CHOOSE(field) (stream == 0 ? first_##field : stream == 1 ? second_##field : third_##field)

KERNEL heads(STREAM(first), STREAM(second), STREAM(third), uint2 span, ROTATION_PARAMETERS) {
    local float slots[REDUCTION_SLOTS];

    const uint token = get_group_id(1), group = get_group_id(0);
    const uint stream = (group >= first_shape.x) + (group >= first_shape.x + second_shape.x);
    const uint head = group - (stream > 0 ? first_shape.x : 0) - (stream > 1 ? second_shape.x : 0);
    const uint4 shape = CHOOSE(shape);
    const ulong4 strides = CHOOSE(strides);
    global const float *source = (global const float *)(CHOOSE(source) + head * strides.x + token * strides.y);
    global const float *weights = CHOOSE(weights);
    global const ulong *ids = CHOOSE(ids);
    const ulong row = shape.w == ROW_FROM_IDS ? ids[token] : token;

    const uint turns = (KEY_SIZE / 2 + GROUP_SIZE - 1) / GROUP_SIZE;
    float2 values[ITEM_PAIRS];
    float squares = 0;
    FOR_EACH(turn, turns) {
        const uint index = turn * GROUP_SIZE + LOCAL_ID;
        const uint2 elements = pair_elements(index, span);
        values[turn] = index < KEY_SIZE / 2 ? (float2)(source[elements.x], source[elements.y]) : 0;
        squares += dot(values[turn], values[turn]);
    }
    const float scale = rsqrt(group_sum(squares, slots) / KEY_SIZE + CHOOSE(epsilon));

    FOR_EACH(turn, turns) {
        const uint index = turn * GROUP_SIZE + LOCAL_ID;
        if (index >= KEY_SIZE / 2) break;
        const uint2 elements = pair_elements(index, span);
        float2 pair = values[turn];
        if (weights) pair = pair * scale * (float2)(weights[elements.x], weights[elements.y]);
        if (shape.y && index - span.x < span.y)
            pair = rotate_pair(pair, phase_of_pair(index - span.x, token, get_num_groups(1), ROTATION_ARGUMENTS));

        FOR_EACH(side, 2) {
            const uint element = side ? elements.y : elements.x;
            // A transposed cache has a row for each single value.
            const bool is_scattered = shape.w == PLACES_FROM_IDS;
            const ulong own_row = is_scattered ? ids[(token * shape.x + head) * KEY_SIZE + element] : row;
            const ulong in_row = is_scattered ? 0 : head * strides.z + element * type_size(shape.z);
            if (own_row < CHOOSE(rows))
                store_element(CHOOSE(target) + own_row * strides.w + in_row, shape.z, side ? pair.y : pair.x);
        }
    }
}
