// CPY, DUP and CONT, and the copies within CONCAT, SET and ACC, where `src` is contiguous along dimension 1 and `dst`
// along dimension 0. A group transposes one tile in SLM, so that both its loads and its stores are coalesced.
#include "copy/chunk.h"

// At most 4, or 0 for a copy that converts. Only that one heeds the types.
CONSTANT(uint, CHUNK_BYTES);
CONSTANT(Type, SRC_TYPE);
CONSTANT(Type, DST_TYPE);

EXPORT(TILE_SIDE, 64);
// The group moves this many lines of the tile at once.
#define LINES_A_STEP (GROUP_SIZE / TILE_SIDE)
#define STEPS (TILE_SIDE * TILE_SIDE / GROUP_SIZE)

KERNEL transpose(SRC(src), DST(dst),
                 uint2 size,  // of dimensions 0 and 1
                 Extent tiles // (tiles along dimension 0, tiles along dimension 1, the other two sizes)
) {
    // The padding spreads a column over the banks.
    local uint tile[TILE_SIDE][TILE_SIDE + 1];

    const uint4 corner = unravel(get_group_id(0), tiles) * (uint4)(TILE_SIDE, TILE_SIDE, 1, 1);
    const uint2 remaining = size - corner.xy;
    const uint along = LOCAL_ID % TILE_SIDE, first_line = LOCAL_ID / TILE_SIDE;

    const ConstBytes from = src + element_offset(corner + (uint4)(first_line, along, 0, 0), src_strides);
    FOR_EACH(step, STEPS) {
        const uint line = first_line + step * LINES_A_STEP;
        const ConstBytes at = from + step * LINES_A_STEP * src_strides.x;
        uint bits = 0;
        if (line < remaining.x && along < remaining.y)
            bits = CHUNK_BYTES ? load_chunk(at, CHUNK_BYTES).x : as_uint(load_element(at, SRC_TYPE));
        tile[along][line] = bits;
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    dst += element_offset(corner + (uint4)(along, first_line, 0, 0), dst_strides);
    FOR_EACH(step, STEPS) {
        const uint line = first_line + step * LINES_A_STEP;
        if (along >= remaining.x || line >= remaining.y) continue;
        const Bytes at = dst + step * LINES_A_STEP * dst_strides.y;
        const uint bits = tile[line][along];
        if (CHUNK_BYTES) store_chunk(at, CHUNK_BYTES, (uint4)bits);
        else store_element(at, DST_TYPE, as_float(bits));
    }
}
