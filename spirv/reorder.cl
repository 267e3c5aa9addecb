// Copies whole strips into the reordered layout if REORDERED is set, else out of it. An item takes one block.
#include "constants.h"
FORMATS(quantized);
#include "quant/format.h"

// ggml's layout aligns nothing, so fields return to it byte by byte.
#define MOVE_FIELD(format, type, name, offset, count)                                                                          \
    for (uint i = 0; i < count; i++) {                                                                                 \
        const Bytes at = (Bytes)field_address(to, offset + i * (uint)sizeof(type), sizeof(type));                    \
        if (to.reordered) {                                                                                          \
            *(global type *)at = format##_load_##name(from, i);                                                                 \
        } else {                                                                                                       \
            const ConstBytes bytes = field_address(from, offset + i * (uint)sizeof(type), sizeof(type));             \
            for (uint byte = 0; byte < sizeof(type); byte++) at[byte] = bytes[byte];                                   \
        }                                                                                                              \
    }

// `extent` is (16, blocks in a row, strips, 1).
KERNEL reorder(ConstBytes restrict source, Bytes target, Extent extent) {
    const uint4 at = unravel(global_id(), extent);
    if (at.w >= extent.s3) return;
    const uint row = at.z * STRIP_ROWS + at.x;
    const ulong row_bytes = (ulong)extent.s1 * BLOCK_BYTES;
    const Block from = nth_block(first_block(source, row_bytes, row, !REORDERED), at.y);
    const Block to = nth_block(first_block(target, row_bytes, row, REORDERED), at.y);
    FIELDS(MOVE_FIELD)
}
