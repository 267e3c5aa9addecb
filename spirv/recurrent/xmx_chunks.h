// GATED_DELTA_NET in prefill on the matrix units, in chunks of 16 tokens. With the updates of chunk_coefficients.h
// solved for, and `s` a row of the state at the start of a chunk, the row's outputs `y` and its next state are
//
//   r[t] = v[t] + s . (of_key[t] k[t])
//   y[t] = s . (of_query[t] q[t]) + the sum over j <= t of outputs[t][j] r[j]
//   s    = state_kept s + the sum over t of k[t] times the sum over j <= t of updates[t][j] r[j]
//
// The state lasts for a whole conversation, so 16 bits are too few. Each factor is the sum of two BF16s, and each
// product takes three instructions. That keeps 16 bits of mantissa and F32's range.
#ifndef XMX_CHUNKS_H
#define XMX_CHUNKS_H
#include "common/matrix.h"
#include "recurrent/chunks.h"

USES_MATRIX_UNITS;

EXPORT(XMX_CHUNK_TOKENS, 16);
EXPORT(XMX_COEFFICIENT_BYTES, 2192);

// A square is 16 columns of 16 values in SLM: two tiles with the values' high parts, and then two with the low.
EXPORT(SQUARE_VECTORS, 64);
#define KEY_SQUARES (KEY_SIZE / 16)
#define MAX_KEY_SQUARES 8

// The sums of two tiles become a fragment without leaving their lanes. Its value `index` is then from this column.
INLINE uint column_of_value(uint index) { return index / 2 % 2 * 8 + index / 4 * 2 + index % 2; }

// Of one chunk of one head. In each last dimension, place `i` is for the token `column_of_value(i)`.
typedef struct {
    float squares[2][16][16]; // `updates` and `outputs`
    float factors[2][16];     // `of_key` and `of_query`
    float state_kept;
} __attribute__((aligned(16))) XmxCoefficients;

_Static_assert(sizeof(XmxCoefficients) == XMX_COEFFICIENT_BYTES, "");

// The high parts of both values, and then the low ones. The products of two low parts are left out, and would all have
// the sign of the whole product unless the high part of one factor is rounded.
INLINE uint2 split_pair(float2 values, bool rounds) {
    const uint2 high = as_uint2(values) + (rounds ? 0x8000 : 0);
    const float2 low = values - as_float2(high & 0xffff0000);
    return (uint2)(truncate_to_bf16s(high), truncate_to_bf16s(as_uint2(low)));
}

// Where the high parts of a column's four values from `4 * quad` on are.
INLINE local uint2 *quad_in(local uint4 *square, uint column, uint quad) {
    return (local uint2 *)square + (4 * column + quad);
}

INLINE void store_quad(local uint2 *quad, float4 values) {
    const uint2 first = split_pair(values.lo, true), second = split_pair(values.hi, true);
    quad[0] = (uint2)(first.x, second.x);
    quad[4 * TILE_VECTORS] = (uint2)(first.y, second.y);
}

typedef struct {
    Fragment high, low;
} SplitFragment;

// With `count` of the square's two tiles. The first is `first_tile`.
INLINE void multiply_add_tiles(SplitFragment rows, local const uint4 *square, uint first_tile, uint count, Sums *sums) {
    Tile high[2], low[2];
    FOR_EACH(i, count) high[i] = load_tile(square + (i ^ first_tile) * TILE_VECTORS);
    FOR_EACH(i, count) low[i] = load_tile(square + (i ^ first_tile) * TILE_VECTORS + 2 * TILE_VECTORS);
    FOR_EACH(i, count) sums[i] = multiply_add(rows.low, high[i], sums[i], true);
    FOR_EACH(i, count) sums[i] = multiply_add(rows.high, high[i], sums[i], true);
    FOR_EACH(i, count) sums[i] = multiply_add(rows.high, low[i], sums[i], true);
}

// KEY_SIZE items stage a chunk's k or q. Each has four values of four tokens, all in one square.
#define STAGING_ID (LOCAL_ID % KEY_SIZE)
#define OWN_SQUARE (STAGING_ID / 16)
#define TOKEN_QUAD (LOCAL_ID / 4 % 4)
#define VALUE_QUAD (LOCAL_ID % 4)

INLINE void load_own_values(float4 *values, ConstBytes head, uint token_stride, Tokens tokens) {
    FOR_EACH(t, 4) {
        const uint token = token_in(tokens, column_of_value(4 * TOKEN_QUAD + t));
        values[t] = *(global const float4 *)(head + (token * token_stride + 64 * OWN_SQUARE + 16 * VALUE_QUAD));
    }
}

// The tokens become the columns.
INLINE void stage_tokens(local uint4 *squares, const float4 *values, float4 factors) {
    local uint2 *own = quad_in(squares + OWN_SQUARE * SQUARE_VECTORS, 2 * TOKEN_QUAD, VALUE_QUAD);
    FOR_EACH(t, 4) store_quad(own + 4 * column_of_value(t), values[t] * factors[t]);
}

#endif
