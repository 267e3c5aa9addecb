// What attention needs of ../matrix.h, on the vector engines.
#define HAS_2D_LOADS 0

INLINE Sums read_sums(local const float *from) {
    local const float4 *own = (local const float4 *)from + LANE;
    return (Sums)(own[0], own[SUB_GROUP]);
}

INLINE void write_sums(local float *to, Sums sums) {
    local float4 *own = (local float4 *)to + LANE;
    own[0] = sums.lo;
    own[SUB_GROUP] = sums.hi;
}

// A lane loads one column of each tile. The others read it from that lane's register, which costs no instruction.
INLINE void multiply_add_two_tiles(Fragment rows, local const uint4 *tiles, private Sums *sums) {
    FOR_EACH(vector, 2) {
        // Nor does this. It keeps the compiler from loading further ahead than there are registers for.
        sub_group_barrier(0);
        // With this zero it cannot unpack the rows before a loop, which would double their registers.
        const half8 own_rows = as_half8((vector ? rows.hi : rows.lo) ^ sub_group_broadcast(LANE, 0));
        half8 columns[2];
        FOR_EACH(tile, 2) columns[tile] = as_half8(tiles[tile * TILE_VECTORS + LANE % 8 * 2 + vector]);
        FOR_EACH(i, 8) {
            const float row = own_rows[i];
            FOR_EACH(tile, 2) {
                const float own = columns[tile][i];
                FOR_EACH(column, 8) sums[tile][column] = fma(row, sub_group_broadcast(own, column), sums[tile][column]);
            }
        }
    }
}
