// Copies whole strips of quantized weights from ggml's layout into the reordered one of `block.h`, or back. It computes
// no op: weights are reordered before their first MUL_MAT or MUL_MAT_ID. An item takes one block.
#include "quant/format.h"

FORMATS(quantized);
CONSTANT(Bool, TO_REORDERED);

// ggml's layout aligns nothing, so fields return to it byte by byte.
#define MOVE_FIELD(format, type, name, offset, count) \
    for (uint i = 0; i < count; i++) { \
        const uint start = offset + i * (uint)sizeof(type); \
        const Bytes at = (Bytes)field_address(to, start, sizeof(type)); \
        if (to.reordered) { \
            *(global type *)at = format##_load_##name(from, i); \
        } else { \
            const ConstBytes bytes = field_address(from, start, sizeof(type)); \
            for (uint byte = 0; byte < sizeof(type); byte++) at[byte] = bytes[byte]; \
        } \
    }

KERNEL reorder(ConstBytes restrict src, Bytes dst,
               Extent extent // (STRIP_ROWS, the blocks in a row, the strips, 1)
) {
    const uint4 at = unravel(global_id(), extent);
    if (is_past_end(at, extent)) return;
    const uint row = at.z * STRIP_ROWS + at.x, block = at.y;
    const ulong row_bytes = (ulong)sizes_of(extent).y * BLOCK_BYTES;
    const Block from = nth_block(first_block(src, row_bytes, row, !TO_REORDERED), block);
    const Block to = nth_block(first_block(dst, row_bytes, row, TO_REORDERED), block);
    FIELDS(MOVE_FIELD);
}
