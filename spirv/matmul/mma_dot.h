// xmx_dot.h for NVIDIA's `mma`, which wants each row spread over a quad of lanes. So the lanes of a quad trade quarters
// of their sub-blocks, and each keeps the sums of two in every eight columns for all four rows.
#ifndef MMA_DOT_H
#define MMA_DOT_H
#include "matmul/vec_dot.h"

#define QUAD_LANE (LANE % 4)

typedef struct {
    uint2 quants;                      // this lane's quarter of the column that has its quad's number
    float4 scales_and_sums, half_sums; // of the two columns whose sums it keeps
} LoadedTile;

INLINE LoadedTile load_q8_1_tile(global const TileQ8_1 *tile) {
    return (LoadedTile){((global const uint2 *)tile->quants)[LANE],
                        ((global const float4 *)tile->scales_and_sums)[QUAD_LANE],
                        ((global const float4 *)tile->half_sums)[QUAD_LANE]};
}

// Word `i` of a quad's lane `j` becomes word `j` of its lane `i`.
INLINE uint4 transpose_in_quad(uint4 words) {
    UNROLL for (uint mask = 1; mask < 4; mask *= 2) {
        const bool is_upper = LANE & mask;
        FOR_EACH(i, 4) {
            if (i & mask) continue;
            const uint traded = shuffle_xor_bits(is_upper ? words[i] : words[i | mask], mask);
            words[i] = is_upper ? traded : words[i];
            words[i | mask] = is_upper ? words[i | mask] : traded;
        }
    }
    return words;
}

INLINE float2 of_quad_lane(float2 values, uint lane) {
    float x, y;
    __asm__("shfl.sync.idx.b32 %0, %1, %2, 0x1c1f, -1;" : "=f"(x) : "f"(values.x), "r"(lane));
    __asm__("shfl.sync.idx.b32 %0, %1, %2, 0x1c1f, -1;" : "=f"(y) : "f"(values.y), "r"(lane));
    return (float2)(x, y);
}

// Of two rows and two columns.
INLINE float4 dots_with(uint2 quants, uint2 first_words, uint2 second_words) {
    uint dots[4];
    __asm__("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
            "{%10, %10, %10, %10};"
            : "=r"(dots[0]), "=r"(dots[1]), "=r"(dots[2]), "=r"(dots[3])
            : "r"(first_words.x), "r"(first_words.y), "r"(second_words.x), "r"(second_words.y), "r"(quants.x),
              "r"(quants.y), "r"(as_uint(DOT_BIAS)));
    return as_float4((uint4)(dots[0], dots[1], dots[2], dots[3]));
}

INLINE void add_xmx_dots(Format format, SubBlock weights, const LoadedTile *tiles, float *sums, uint n_tiles) {
    const uint8 words = (uint8)(weights.low, weights.high);
    const uint4 even = transpose_in_quad(words.even), odd = transpose_in_quad(words.odd);
    FOR_EACH(pair, 2) {
        const uint2 first_words = pair ? even.hi : even.lo, second_words = pair ? odd.hi : odd.lo;
        SubBlock rows[2];
        FOR_EACH(r, 2) {
            rows[r].scale = of_quad_lane(weights.scale, 2 * pair + r);
            rows[r].offset = of_quad_lane(weights.offset, 2 * pair + r);
        }
        FOR_EACH(t, n_tiles) {
            const LoadedTile tile = tiles[t];
            const bool is_high = format.scale_per_half && QUAD_LANE >= 2;
            const float4 low = dots_with(is_high ? 0 : tile.quants, first_words, second_words);
            const float4 high =
                format.scale_per_half ? dots_with(is_high ? tile.quants : 0, first_words, second_words) : 0;
            FOR_EACH(i, 4) {
                const float4 own = i % 2 ? (float4)(tile.scales_and_sums.hi, tile.half_sums.hi)
                                         : (float4)(tile.scales_and_sums.lo, tile.half_sums.lo);
                const Q8_1Factors factors = {own.x, own.y, own.z, own.w};
                float *sum = sums + 8 * t + 4 * pair + i;
                *sum = add_biased_dot(format, rows[i / 2], factors, (float2)(low[i], high[i]), *sum);
            }
        }
    }
}

INLINE void return_sums_to_rows(float *sums, uint n_tiles) {
    FOR_EACH(t, n_tiles)
        FOR_EACH(i, 2) {
            float *own = sums + 8 * t + i;
            const float4 columns = as_float4(transpose_in_quad(as_uint4((float4)(own[0], own[2], own[4], own[6]))));
            FOR_EACH(pair, 4) own[2 * pair] = columns[pair];
        }
}

#endif
