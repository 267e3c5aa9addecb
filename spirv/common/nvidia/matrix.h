// The binding of ../matrix.h to NVIDIA's `mma`.
#define LANE_ROWS 2
#define ROW_LANES 4
#define HAS_2D_LOADS 0
#define HAS_TRANSPOSING_LOADS 1
typedef uint4 Fragment;
typedef float4 Sums;
typedef uint2 Tile;

#define MMA(types, sums, rows, columns) \
    __asm__ volatile("mma.sync.aligned.m16n8k16.row.col.f32." types \
                     ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
                     : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3]) \
                     : "r"(rows.x), "r"(rows.z), "r"(rows.y), "r"(rows.w), "r"(columns.x), "r"(columns.y))

INLINE Sums multiply_add(Fragment rows, Tile columns, Sums sums, bool bf16) {
    float each[4] = {sums.x, sums.y, sums.z, sums.w};
    if (bf16) MMA("bf16.bf16", each, rows, columns);
    else MMA("f16.f16", each, rows, columns);
    return (Sums)(each[0], each[1], each[2], each[3]);
}

INLINE Tile load_tile(local const uint4 *tile) { return ((local const uint2 *)tile)[LANE]; }

// A transposing load reads the same half of a tile's eight columns at once, and they would meet in the banks of SLM.
INLINE bool has_swapped_halves(uint column) { return column / 4; }

INLINE void multiply_add_two_tiles(Fragment rows, local const uint4 *tiles, private Sums *sums) {
    local const Tile *own = (local const Tile *)tiles + (LANE ^ 2 * has_swapped_halves(LANE / ROW_LANES));
    FOR_EACH(tile, 2) sums[tile] = multiply_add(rows, own[2 * TILE_VECTORS * tile], sums[tile], false);
}

// The same with the square that both tiles make transposed. Their columns take turns at giving two of the 16 values.
INLINE void multiply_add_two_tiles_transposed(Fragment rows, local const uint4 *tiles, private Sums *sums) {
    const uint tile = LANE / 8 % 2, column = LANE % 8;
    local const uint4 *own = tiles + tile * TILE_VECTORS + 2 * column + (LANE / 16 ^ has_swapped_halves(column));
    uint words[4];
    __asm__ volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                     : "r"((uint)(size_t)own));
    FOR_EACH(i, 2) sums[i] = multiply_add(rows, (Tile)(words[2 * i], words[2 * i + 1]), sums[i], false);
}

INLINE uint truncate_to_bf16s(uint2 floats) { return permute_bytes(floats.x, floats.y, 0x7632); }

INLINE Sums read_sums(local const float *from) { return ((local const Sums *)from)[LANE]; }
INLINE void write_sums(local float *to, Sums sums) { ((local Sums *)to)[LANE] = sums; }

// A byte under the exponent of 8 is that half float plus the byte / 128.
INLINE uint scale_two_bytes(uint biased, uint selector, uint scale, uint offset) {
    uint result;
    __asm__("{.reg .b32 t; sub.f16x2 t, %1, %2; fma.rn.f16x2 %0, t, %3, %4;}"
            : "=r"(result)
            : "r"(permute_bytes(biased, 0x48484848, selector)), "r"(0x48804880), "r"(scale), "r"(offset));
    return result;
}

// The scale is rounded to a half float too. Taken 128 times, it is no smaller than the values, so it underflows last.
INLINE uint2 scale_bytes(uint bytes, float scale, float offset) {
    const uint biased = bytes ^ 0x80808080;
    const uint scales = pack_halves(128 * scale, 128 * scale), offsets = pack_halves(offset, offset);
    return (uint2)(scale_two_bytes(biased, 0x4140, scales, offsets), scale_two_bytes(biased, 0x4342, scales, offsets));
}

INLINE uint4 multiply_bytes(uint2 bytes, float scale) {
    return (uint4)(scale_bytes(bytes.x, scale, 0), scale_bytes(bytes.y, scale, 0));
}

INLINE bool any_in_sub_group(bool condition) {
    uint result;
    __asm__ volatile("{.reg .pred p; setp.ne.u32 p, %1, 0; vote.sync.any.pred p, p, -1; selp.u32 %0, 1, 0, p;}"
                     : "=r"(result)
                     : "r"((uint)condition));
    return result;
}
