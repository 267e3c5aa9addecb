// All that happens to Q, K and V between their matmuls and attention. Each step is optional: an RMS_NORM of each head,
// a chain, ROPE, another chain, a Walsh-Hadamard transform, and SET_ROWS into a cache, which may be quantized.
// A group takes one head of one token. The grid is (the heads of all the projections, tokens).
#define WITH_ENCODER
#include "attention/rope.h"
#include "common/reduce.h"
#include "elementwise/chain.h"
#include "quant/formats/iq4_nl.h"
#include "quant/formats/q4_0.h"
#include "quant/formats/q4_1.h"
#include "quant/formats/q5_0.h"
#include "quant/formats/q5_1.h"
#include "quant/formats/q8_0.h"

CONSTANT(uint, HEAD_SIZE);
// Whether any projection has a transform or a quantized cache. For those, a head goes through SLM.
CONSTANT(Bool, USES_SLM);
// The quantized types among the caches. F32 for none.
CONSTANT(Type, FIRST_QUANTIZED_TYPE);
CONSTANT(Type, SECOND_QUANTIZED_TYPE);

EXPORT(MAX_ITEM_PAIRS, 4);
EXPORT(MAX_HEAD_SIZE, 512);
// Projection number `p` has chain `p` after its norm, and this much later that after its ROPE. The coordinates of both
// are (value, head, token).
EXPORT(MAX_PROJECTIONS, 3);

// The quantized caches that can be written, with ggml's numbers. All have blocks of 32. Rust asks the enum.
#define WRITTEN_FORMATS(F) F(q4_0, 2) F(q4_1, 3) F(q5_0, 6) F(q5_1, 7) F(q8_0, 8) F(iq4_nl, 20)
#define WRITTEN_ENUMERATOR(format, number) WRITTEN_##format = number,
typedef enum { WRITTEN_FORMATS(WRITTEN_ENUMERATOR) } WrittenCacheType;
EXPORT_ENUM(WrittenCacheType);

// Which row of `dst` a value goes to.
typedef enum {
    DST_ROW_OF_TOKEN,      // the token's number
    DST_ROW_FROM_TOKEN_ID, // `ids` has one for each token
    DST_ROW_FROM_VALUE_ID, // `ids` has one for each value: the rows of a transposed V cache are single values
} QkvDstRow;

// One of Q, K and V. `src` has F32 heads. The transform takes `hadamard_length` values at a time; 1 is none.
#define PROJECTION(name) \
    GROUP(QkvProjection, name, ConstBytes name##_src, Bytes name##_dst, ulong name##_src_head_stride, \
          ulong name##_src_token_stride, ulong name##_dst_head_stride, ulong name##_dst_row_stride, \
          Bool name##_has_norm, float name##_eps, uint name##_hadamard_length, \
          NULLABLE global const ulong *restrict name##_ids, uint name##_n_dst_rows, uint name##_n_heads, \
          Bool name##_has_rope, Type name##_dst_type, QkvDstRow name##_dst_row)

// A parameter of this group's projection.
#define OWN(parameter) (projection == 0 ? first_##parameter : projection == 1 ? second_##parameter : third_##parameter)

// Every item must take part. The values must be visible, and are so again afterwards.
INLINE void transform_in_slm(local float *values, uint length) {
    for (uint distance = 1; distance < length; distance *= 2) {
        for (uint pair = LOCAL_ID; pair < HEAD_SIZE / 2; pair += GROUP_SIZE) {
            const uint first = 2 * pair - (pair & distance - 1);
            const float low = values[first], high = values[first + distance];
            values[first] = low + high;
            values[first + distance] = low - high;
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
}

// Says whether `type` is a quantized one. If so, each of the first items has written one block of the head.
INLINE bool store_if_quantized(local const float *values, Bytes head, Type type, bool is_wanted) {
#define STORE_BLOCK(format, number) \
    if ((FIRST_QUANTIZED_TYPE == number || SECOND_QUANTIZED_TYPE == number) && type == number) { \
        if (is_wanted && LOCAL_ID < HEAD_SIZE / 32) \
            format##_quantize_values(vload16(2 * LOCAL_ID, values), vload16(2 * LOCAL_ID + 1, values), \
                                     head + LOCAL_ID * format##_BLOCK_BYTES); \
        return true; \
    }
    WRITTEN_FORMATS(STORE_BLOCK)
    return false;
}

KERNEL qkv_norm_rope(PROJECTION(first), PROJECTION(second), PROJECTION(third), ROTATION, CHAINS) {
    DECLARE_CHAINS;
    local float slots[REDUCTION_SLOTS], shared_head[MAX_HEAD_SIZE];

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
    global const ulong *ids = OWN(ids);
    const ulong token_row = dst_row == DST_ROW_FROM_TOKEN_ID ? ids[token] : token;
    const Rotation rotation = ROTATION_FROM_PARAMETERS;

    const uint item_pairs = (HEAD_SIZE / 2 + GROUP_SIZE - 1) / GROUP_SIZE;
    float values[MAX_ITEM_PAIRS][2], squares = 0;
    Loaded after_norm[MAX_ITEM_PAIRS][2];
    FOR_EACH(i, item_pairs) {
        const uint pair = i * GROUP_SIZE + LOCAL_ID;
        const uint2 elements = pair_elements(rotation, min(pair, HEAD_SIZE / 2 - 1));
        FOR_EACH(side, 2) {
            const uint element = side ? elements.y : elements.x;
            values[i][side] = pair < HEAD_SIZE / 2 ? src[element] : 0;
            squares += values[i][side] * values[i][side];
            load_operands(&after_norm[i][side], chains, projection, (uint4)(element, head, token, 0), false);
        }
    }
    squares = group_sum(squares, slots);
    const float scale = OWN(has_norm) ? rsqrt(squares / HEAD_SIZE + OWN(eps)) : 1;
    const uint hadamard_length = USES_SLM ? OWN(hadamard_length) : 1;

    FOR_EACH(i, item_pairs) {
        const uint pair = i * GROUP_SIZE + LOCAL_ID;
        if (pair >= HEAD_SIZE / 2) break;
        const uint2 elements = pair_elements(rotation, pair);
        FOR_EACH(side, 2)
            values[i][side] = run_chain(chains, projection, &after_norm[i][side], values[i][side] * scale);
        float2 turned = (float2)(values[i][0], values[i][1]);
        if (has_rope && is_rotated(rotation, pair))
            turned = rotate_pair(turned, phase_of_pair(rotation, pair, token, n_tokens));
        FOR_EACH(side, 2) {
            const uint4 at = (uint4)(side ? elements.y : elements.x, head, token, 0);
            values[i][side] = chain_at(chains, MAX_PROJECTIONS + projection, at, side ? turned.y : turned.x);
            if (USES_SLM)
                shared_head[at.x] = values[i][side] * (hadamard_length > 1 ? rsqrt((float)hadamard_length) : 1);
        }
    }
    if (USES_SLM) {
        barrier(CLK_LOCAL_MEM_FENCE);
        transform_in_slm(shared_head, hadamard_length);
        const Bytes head_in_cache = OWN(dst) + token_row * dst_row_stride + head * dst_head_stride;
        if (store_if_quantized(shared_head, head_in_cache, dst_type, token_row < OWN(n_dst_rows))) return;
    }

    FOR_EACH(i, item_pairs) {
        const uint pair = i * GROUP_SIZE + LOCAL_ID;
        if (pair >= HEAD_SIZE / 2) break;
        const uint2 elements = pair_elements(rotation, pair);
        FOR_EACH(side, 2) {
            const uint element = side ? elements.y : elements.x;
            const bool is_scattered = dst_row == DST_ROW_FROM_VALUE_ID;
            const ulong row = is_scattered ? ids[(token * n_heads + head) * HEAD_SIZE + element] : token_row;
            const ulong offset = is_scattered ? 0 : head * dst_head_stride + element * type_size(dst_type);
            const float value = USES_SLM ? shared_head[element] : values[i][side];
            if (row < OWN(n_dst_rows)) store_element(OWN(dst) + row * dst_row_stride + offset, dst_type, value);
        }
    }
}
