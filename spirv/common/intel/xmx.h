// The tiles of ../matrix.h, multiplied by XMX.
#define HAS_2D_LOADS (SUB_GROUP == 16)

uint8 BUILTIN intel_sub_group_block_read8(local const uint *from);
void BUILTIN intel_sub_group_block_write8(local uint *to, uint8 values);
// The whole sub-group's sums, which take TILE_ROWS * 8 floats.
INLINE Sums read_sums(local const float *from) {
    return as_float8(intel_sub_group_block_read8((local const uint *)from));
}
INLINE void write_sums(local float *to, Sums sums) { intel_sub_group_block_write8((local uint *)to, as_uint8(sums)); }

// The other width's overload would build, and do nothing.
#if SUB_GROUP == 8
typedef int8 Tile;
INLINE Tile load_tile(local const uint4 *tile) {
    return as_int8(intel_sub_group_block_read8((local const uint *)tile));
}
#else
typedef short8 Tile;
ushort8 BUILTIN intel_sub_group_block_read_us8(local const ushort *from);
INLINE Tile load_tile(local const uint4 *tile) {
    return as_short8(intel_sub_group_block_read_us8((local const ushort *)tile));
}
// This is `intel_sub_group_block_read_us16`, a name that older translators to SPIR-V do not know.
ushort16 BUILTIN __spirv_SubgroupBlockReadINTEL_Rushort16(local const ushort *from);
#endif

Sums BUILTIN intel_sub_group_f16_f16_matrix_mad_k16(Tile a, int8 b, Sums sums);
Sums BUILTIN intel_sub_group_bf16_bf16_matrix_mad_k16(Tile a, int8 b, Sums sums);

INLINE Sums multiply_add(Fragment rows, Tile columns, Sums sums, bool bf16) {
    return bf16 ? intel_sub_group_bf16_bf16_matrix_mad_k16(columns, as_int8(rows), sums)
                : intel_sub_group_f16_f16_matrix_mad_k16(columns, as_int8(rows), sums);
}

// Short of registers, the compiler waits for each load before it starts the next. So both tiles come in one.
INLINE void multiply_add_two_tiles(Fragment rows, local const uint4 *tiles, private Sums *sums) {
#if SUB_GROUP == 8
    const Tile first = load_tile(tiles), second = load_tile(tiles + TILE_VECTORS);
#else
    const short16 both = as_short16(__spirv_SubgroupBlockReadINTEL_Rushort16((local const ushort *)tiles));
    const Tile first = both.lo, second = both.hi;
#endif
    sums[0] = multiply_add(rows, first, sums[0], false);
    sums[1] = multiply_add(rows, second, sums[1], false);
}

#if HAS_2D_LOADS

void BUILTIN intel_sub_group_2d_block_read_16b_8r16x2c(BLOCK_2D, private ushort *to);
void BUILTIN intel_sub_group_2d_block_read_16b_16r16x2c(BLOCK_2D, private ushort *to);
void BUILTIN intel_sub_group_2d_block_read_transpose_32b_16r8x1c(BLOCK_2D, private uint *to);
void BUILTIN intel_sub_group_2d_block_prefetch_16b_16r16x2c(BLOCK_2D);

// From a matrix of halves that is aligned to 64 bytes, this reads 32 values of `count` rows, 8 or 16: as the tiles of
// the first 16 values, and then of the rest. Whatever lies outside the matrix is zero.
INLINE void load_rows(global const void *matrix, uint row_bytes, uint n_rows, uint pitch, int2 at, uint count,
                      Tile *tiles) {
    ushort values[32];
    if (count == 8)
        intel_sub_group_2d_block_read_16b_8r16x2c((global void *)matrix, row_bytes, n_rows, pitch, at, values);
    else intel_sub_group_2d_block_read_16b_16r16x2c((global void *)matrix, row_bytes, n_rows, pitch, at, values);
    FOR_EACH(tile, count / 4)
        FOR_EACH(i, 8) tiles[tile][i] = values[8 * tile + i];
}

// From such a matrix, each lane gets 16 values of its own one of 16 rows. `at.x` is even.
INLINE Fragment load_fragment(global const void *matrix, uint row_bytes, uint n_rows, uint pitch, int2 at) {
    uint words[8];
    intel_sub_group_2d_block_read_transpose_32b_16r8x1c((global void *)matrix, row_bytes, n_rows, pitch,
                                                        (int2)(at.x / 2, at.y), words);
    return vload8(0, words);
}

// Unlike `prefetch_line`, this brings them into L1.
INLINE void prefetch_16_rows(global const void *matrix, uint row_bytes, uint n_rows, uint pitch, int2 at) {
    intel_sub_group_2d_block_prefetch_16b_16r16x2c((global void *)matrix, row_bytes, n_rows, pitch, at);
}

// A line is 32 halves, and `lines` is aligned to one. Those from `height` on are zero.
INLINE void load_16_lines(global const void *lines, uint height, uint first, Tile *tiles) {
    load_rows(lines, 64, height, 64, (int2)(0, first), 16, tiles);
}

INLINE void prefetch_16_lines(global const void *lines, uint height, uint first) {
    intel_sub_group_2d_block_prefetch_16b_16r16x2c((global void *)lines, 64, height, 64, (int2)(0, first));
}

#endif
