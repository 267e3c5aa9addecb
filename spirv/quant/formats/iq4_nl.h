// IQ4_NL: 4-bit indices into a codebook, times a scale.
#define BLOCK_VALUES 32
#define BLOCK_BYTES 18
#define SCALE_PER_HALF 0
#define HAS_OFFSET 0
#define FIELDS(F) F(ushort, scale, 0, 1) F(uint4, nibbles, 2, 1)
#include "quant/block.h"
#include "quant/tables/codebooks.h"
#include "quant/encode/packing.h"

INLINE SubBlock unpack(Block block, uint unit) {
    return codebook_unit(load_nibbles(block, 0), IQ4_NL_CODEBOOK, half_to_float(load_scale(block, 0)));
}

// The largest magnitude gets the first entry, and the scale is then fitted by least squares.
INLINE void pack(float16 low, float16 high, global ushort *block) {
    const float peak = first_of_largest_magnitude(low, high);
    const float inverse = quotient(1, quotient(peak, codebook_entry(IQ4_NL_CODEBOOK, 0)));
    float values[32], products = 0, squares = 0;
    uchar indices[32];
    vstore16(low, 0, values);
    vstore16(high, 1, values);
    FOR_EACH(i, 32) {
        const float2 entry = nearest_entry(IQ4_NL_CODEBOOK, inverse * values[i]);
        const float weighted = times(times(values[i], values[i]), entry.y);
        products += times(weighted, values[i]), squares += times(weighted, entry.y), indices[i] = entry.x;
    }
    block[0] = float_to_half(quotient(products, squares));
    store_nibbles((Levels){vload16(0, indices), vload16(1, indices), 0, 0}, block + 1);
}
