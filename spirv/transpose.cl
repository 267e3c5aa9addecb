// `copy` for a target whose neighbours lie along dimension 0, and a source whose neighbours lie along dimension 1.
// A group turns one tile round in SLM.
#include "constants.h"
#include "copy/piece.h"

#define SIDE 64
#define TURNS (SIDE * SIDE / GROUP_SIZE)

KERNEL transpose(ConstBytes restrict source, Strides source_strides, Bytes target, Strides target_strides, uint2 size,
                 Extent tiles) {
    local uint tile[SIDE][SIDE + 1];

    const uint4 corner = unravel(get_group_id(0), tiles) * (uint4)(SIDE, SIDE, 1, 1);
    const uint2 left = size - corner.xy;
    const uint along = LOCAL_ID % SIDE, first = LOCAL_ID / SIDE, step = GROUP_SIZE / SIDE;
    const ConstBytes from = source + element_offset(corner + (uint4)(first, along, 0, 0), source_strides);
    FOR_EACH(turn, TURNS) {
        const ConstBytes at = from + turn * step * source_strides.x;
        uint bits = 0;
        if (first + turn * step < left.x && along < left.y)
            bits = DEPTH ? load_piece(at).x : as_uint(load_element(at, SOURCE_TYPE));
        tile[along][first + turn * step] = bits;
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    target += element_offset(corner + (uint4)(along, first, 0, 0), target_strides);
    FOR_EACH(turn, TURNS) {
        if (along >= left.x || first + turn * step >= left.y) continue;
        const Bytes at = target + turn * step * target_strides.y;
        const uint bits = tile[first + turn * step][along];
        if (DEPTH) store_piece(at, (uint4)bits);
        else store_element(at, TARGET_TYPE, as_float(bits));
    }
}
