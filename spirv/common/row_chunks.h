// For kernels that cut rows into chunks, which one group can hold in its registers. Rust's `RowChunks` chooses them.
#ifndef ROW_CHUNKS_H
#define ROW_CHUNKS_H
#include "common/vec4.h"

// How many `float4`s of a chunk each item has.
CONSTANT(uint, ITEM_VECTORS);
EXPORT(MAX_ITEM_VECTORS, 4);

// Where in the row this item's vector number `vector` of a chunk starts.
INLINE uint vector_start(uint chunk, uint vector) {
    return 4 * ((chunk * ITEM_VECTORS + vector) * GROUP_SIZE + LOCAL_ID);
}

#endif
