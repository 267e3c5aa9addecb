// Unpacks weights of whichever format a constant names, for the kernels whose matrices may differ in it. The kernel
// first defines USES_FORMAT(number) from its constants, so that the compiler drops the other formats at once.
#ifndef ANY_FORMAT_H
#define ANY_FORMAT_H
#include "quant/format.h"
#include "quant/formats/iq1_m.h"
#include "quant/formats/iq1_s.h"
#include "quant/formats/iq2_s.h"
#include "quant/formats/iq2_xs.h"
#include "quant/formats/iq2_xxs.h"
#include "quant/formats/iq3_s.h"
#include "quant/formats/iq3_xxs.h"
#include "quant/formats/iq4_nl.h"
#include "quant/formats/iq4_xs.h"
#include "quant/formats/mxfp4.h"
#include "quant/formats/nvfp4.h"
#include "quant/formats/q1_0.h"
#include "quant/formats/q2_0.h"
#include "quant/formats/q2_k.h"
#include "quant/formats/q3_k.h"
#include "quant/formats/q4_0.h"
#include "quant/formats/q4_1.h"
#include "quant/formats/q4_k.h"
#include "quant/formats/q5_0.h"
#include "quant/formats/q5_1.h"
#include "quant/formats/q5_k.h"
#include "quant/formats/q6_k.h"
#include "quant/formats/q8_0.h"
#include "quant/formats/tq1_0.h"
#include "quant/formats/tq2_0.h"

// With ggml's numbers.
// clang-format off
#define ALL_FORMATS(F) \
    F(q4_0, 2) F(q4_1, 3) F(q5_0, 6) F(q5_1, 7) F(q8_0, 8) F(q2_k, 10) F(q3_k, 11) F(q4_k, 12) F(q5_k, 13) F(q6_k, 14) \
    F(iq2_xxs, 16) F(iq2_xs, 17) F(iq3_xxs, 18) F(iq1_s, 19) F(iq4_nl, 20) F(iq3_s, 21) F(iq2_s, 22) F(iq4_xs, 23) \
    F(iq1_m, 29) F(tq1_0, 34) F(tq2_0, 35) F(mxfp4, 39) F(nvfp4, 40) F(q1_0, 41) F(q2_0, 42)
#define GRID_FORMATS(F) \
    F(iq2_xxs, 16) F(iq2_xs, 17) F(iq3_xxs, 18) F(iq1_s, 19) F(iq3_s, 21) F(iq2_s, 22) F(iq1_m, 29)
// clang-format on

#define OR_USES_FORMAT(format, number) || USES_FORMAT(number)
#define USES_ANY_GRID (0 GRID_FORMATS(OR_USES_FORMAT))

// Rust asks this enum which types it may pass.
#define MIXABLE_ENUMERATOR(format, number) MIXABLE_##format = number,
typedef enum { ALL_FORMATS(MIXABLE_ENUMERATOR) } MixableFormat;
EXPORT_ENUM(MixableFormat);

INLINE Format format_of(Type type) {
#define RETURN_FORMAT(format, number) \
    if (USES_FORMAT(number) && type == number) return FORMAT_OF(format);
    ALL_FORMATS(RETURN_FORMAT)
    return FORMAT_OF(q8_0);
}

INLINE GridTable grid_of(Type type) {
#define RETURN_GRID(format, number) \
    if (USES_FORMAT(number) && type == number) return GRID_TABLE_OF(format);
    GRID_FORMATS(RETURN_GRID)
    return NO_GRID_TABLE;
}

// `row` is the row's first block.
INLINE SubBlock unpack_in_row(Type type, Block row, uint block, uint sub_block) {
#define RETURN_UNPACKED(format, number) \
    if (USES_FORMAT(number) && type == number) \
        return format##_unpack(skip_blocks(row, block, format##_BLOCK_BYTES), sub_block);
    ALL_FORMATS(RETURN_UNPACKED)
    return (SubBlock){(uint4)0, (uint4)0, (float2)0, (float2)0};
}

#endif
