// IQ4_NL: 4-bit indices into a codebook, times a scale.
#ifndef IQ4_NL_H
#define IQ4_NL_H
#include "quant/block.h"
#include "quant/tables/codebooks.h"

#define iq4_nl_BLOCK_VALUES 32
#define iq4_nl_BLOCK_BYTES 18
#define iq4_nl_SCALE_PER_HALF 0
#define iq4_nl_HAS_OFFSET 0
#define iq4_nl_FIELDS(F) \
    F(iq4_nl, ushort, d, 0, 1); \
    F(iq4_nl, uint4, qs, 2, 1)
DEFINE_LOADS(iq4_nl);

INLINE SubBlock iq4_nl_unpack(Block block, uint sub_block) {
    return codebook_sub_block(iq4_nl_load_qs(block, 0), IQ4_NL_CODEBOOK, half_to_float(iq4_nl_load_d(block, 0)));
}

#ifdef WITH_ENCODER
#include "quant/encode/small_blocks.h"

// The largest magnitude gets the first entry, and the scale is then fitted by least squares.
INLINE void iq4_nl_quantize_values(float16 low, float16 high, Bytes dst) {
    const float extreme = signed_abs_max32(low, high);
    const float inverse = quotient(1, quotient(extreme, codebook_entry(IQ4_NL_CODEBOOK, 0)));
    float values[32], products = 0, squares = 0;
    uchar indices[32];
    vstore16(low, 0, values);
    vstore16(high, 1, values);
    FOR_EACH(i, 32) {
        const CodebookEntry entry = nearest_entry(IQ4_NL_CODEBOOK, inverse * values[i]);
        const float weighted = times(times(values[i], values[i]), entry.value);
        products += times(weighted, values[i]);
        squares += times(weighted, entry.value);
        indices[i] = entry.index;
    }
    store_f16(dst, quotient(products, squares));
    store_nibbles(dst + 2, (Quants){.low = vload16(0, indices), .high = vload16(1, indices)});
}

DEFINE_QUANTIZE_BLOCK(iq4_nl);
#endif

#endif
