// The fusion of RMS_NORM, MUL, ROPE and SET_ROWS: all that happens to Q, K and V between their matmuls and attention.
// A group takes one head of one token. The grid is (the heads of all the projections, tokens).
#include "attention/rope.h"
#include "common/reduce.h"
#include "common/tensor.h"

CONSTANT(uint, HEAD_SIZE);
EXPORT(MAX_ITEM_PAIRS, 4);

// Which row of `dst` a value goes to.
typedef enum {
    DST_ROW_OF_TOKEN,      // the token's number
    DST_ROW_FROM_TOKEN_ID, // `ids` has one for each token
    DST_ROW_FROM_VALUE_ID, // `ids` has one for each value: the rows of a transposed V cache are single values
} QkvDstRow;

// One of Q, K and V. `src` has F32 heads. `norm_weights` are those of an RMS norm over each head, if there is one.
#define PROJECTION(name) \
    GROUP(QkvProjection, name, ConstBytes name##_src, Bytes name##_dst, ulong name##_src_head_stride, \
          ulong name##_src_token_stride, ulong name##_dst_head_stride, ulong name##_dst_row_stride, \
          NULLABLE global const float *restrict name##_norm_weights, float name##_eps, \
          NULLABLE global const ulong *restrict name##_ids, uint name##_n_dst_rows, uint name##_n_heads, \
          Bool name##_has_rope, Type name##_dst_type, QkvDstRow name##_dst_row)

// A parameter of this group's projection.
#define OWN(parameter) (projection == 0 ? first_##parameter : projection == 1 ? second_##parameter : third_##parameter)

KERNEL qkv_norm_rope(PROJECTION(first), PROJECTION(second), PROJECTION(third), ROTATION) {
    local float slots[REDUCTION_SLOTS];

    const uint group = get_group_id(0), token = get_group_id(1), n_tokens = get_num_groups(1);
    const uint projection = (group >= first_n_heads) + (group >= first_n_heads + second_n_heads);
    const uint head = group - (projection > 0 ? first_n_heads : 0) - (projection > 1 ? second_n_heads : 0);
    const uint n_heads = OWN(n_heads);
    const Bool has_rope = OWN(has_rope);
    const Type dst_type = OWN(dst_type);
    const QkvDstRow dst_row = OWN(dst_row);
    const ulong dst_head_stride = OWN(dst_head_stride), dst_row_stride = OWN(dst_row_stride);
    global const float *src =
        (global const float *)(OWN(src) + head * OWN(src_head_stride) + token * OWN(src_token_stride));
    global const float *norm_weights = OWN(norm_weights);
    global const ulong *ids = OWN(ids);
    const ulong token_row = dst_row == DST_ROW_FROM_TOKEN_ID ? ids[token] : token;
    const Rotation rotation = ROTATION_FROM_PARAMETERS;

    const uint item_pairs = (HEAD_SIZE / 2 + GROUP_SIZE - 1) / GROUP_SIZE;
    float2 inputs[MAX_ITEM_PAIRS];
    float squares = 0;
    FOR_EACH(i, item_pairs) {
        const uint pair = i * GROUP_SIZE + LOCAL_ID;
        const uint2 elements = pair_elements(rotation, pair);
        inputs[i] = pair < HEAD_SIZE / 2 ? (float2)(src[elements.x], src[elements.y]) : 0;
        squares += dot(inputs[i], inputs[i]);
    }
    const float scale = rsqrt(group_sum(squares, slots) / HEAD_SIZE + OWN(eps));

    FOR_EACH(i, item_pairs) {
        const uint pair = i * GROUP_SIZE + LOCAL_ID;
        if (pair >= HEAD_SIZE / 2) break;
        const uint2 elements = pair_elements(rotation, pair);
        float2 values = inputs[i];
        if (norm_weights) values = values * scale * (float2)(norm_weights[elements.x], norm_weights[elements.y]);
        if (has_rope && is_rotated(rotation, pair))
            values = rotate_pair(values, phase_of_pair(rotation, pair, token, n_tokens));

        FOR_EACH(side, 2) {
            const uint element = side ? elements.y : elements.x;
            const bool is_scattered = dst_row == DST_ROW_FROM_VALUE_ID;
            const ulong row = is_scattered ? ids[(token * n_heads + head) * HEAD_SIZE + element] : token_row;
            const ulong offset = is_scattered ? 0 : head * dst_head_stride + element * type_size(dst_type);
            if (row < OWN(n_dst_rows))
                store_element(OWN(dst) + row * dst_row_stride + offset, dst_type, side ? values.y : values.x);
        }
    }
}
