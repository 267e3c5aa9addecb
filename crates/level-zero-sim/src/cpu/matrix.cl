// The builtins of the matrix units and of 2D loads, which the CPU runtime lacks. The lane layouts are those of
// cl_intel_subgroup_matrix_multiply_accumulate and cl_intel_subgroup_2d_block_io.
// MATRIX_FAULT is 1 for a multiplication that gives wrong values, and 2 for one that gives none.
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
#define BUILTIN __attribute__((overloadable, noinline))
#define INLINE static inline __attribute__((always_inline))

INLINE float8 widen(uint8 bits, bool bf16) {
    return bf16 ? as_float8(bits << 16) : convert_float8(as_half8(convert_ushort8(bits & 0xffff)));
}

// Value 2j of each row of A is in `even` of lane `step * j`, and value 2j + 1 in `odd` of lane `step * j + step - 1`.
// The broadcasts take most of the time, and one of a whole vector is much quicker than eight of its elements.
INLINE float8 multiply_add(float8 even, float8 odd, uint step, int8 b, float8 sums, bool bf16) {
    if (MATRIX_FAULT == 2) return sums;
    const float8 b_even = widen(as_uint8(b), bf16), b_odd = widen(as_uint8(b) >> 16, bf16);
#pragma unroll
    for (uint j = 0; j < 8; j++) {
        sums = fma(sub_group_broadcast(even, step * j), b_even[j], sums);
        sums = fma(sub_group_broadcast(odd, step * j + step - 1), b_odd[MATRIX_FAULT == 1 ? j ^ 1 : j], sums);
    }
    return sums;
}

#define DEFINE_MULTIPLY(name, bf16)                                                                                    \
    float8 BUILTIN name(int8 a, int8 b, float8 sums) {                                                                 \
        return multiply_add(widen(as_uint8(a), bf16), widen(as_uint8(a) >> 16, bf16), 1, b, sums, bf16);               \
    }                                                                                                                  \
    float8 BUILTIN name(short8 a, int8 b, float8 sums) {                                                               \
        const float8 values = widen(convert_uint8(as_ushort8(a)), bf16);                                               \
        return multiply_add(values, values, 2, b, sums, bf16);                                                         \
    }

DEFINE_MULTIPLY(intel_sub_group_f16_f16_matrix_mad_k16, false)
DEFINE_MULTIPLY(intel_sub_group_bf16_bf16_matrix_mad_k16, true)

// Lane `j` has the bytes 2j and 2j + 1 of each row of A.
int8 BUILTIN intel_sub_group_i8_i8_matrix_mad_k32(short8 a, int8 b, int8 sums) {
    if (MATRIX_FAULT == 2) return sums;
    const int8 pairs = convert_int8(a);
#pragma unroll
    for (uint j = 0; j < 16; j++) {
        const int8 pair = sub_group_broadcast(pairs, j);
        const char4 own = as_char4(b[MATRIX_FAULT == 1 ? j / 2 ^ 1 : j / 2]);
        sums += (pair << 24 >> 24) * (int)own[j % 2 * 2] + (pair >> 8) * (int)own[j % 2 * 2 + 1];
    }
    return sums;
}

// Eight lanes have four bytes each.
int8 BUILTIN intel_sub_group_i8_i8_matrix_mad_k32(int8 a, int8 b, int8 sums) {
    if (MATRIX_FAULT == 2) return sums;
#pragma unroll
    for (uint j = 0; j < 8; j++) {
        const int8 four = sub_group_broadcast(a, j);
        const int4 own = convert_int4(as_char4(b[MATRIX_FAULT == 1 ? j ^ 1 : j]));
        sums += (four << 24 >> 24) * own.x + (four << 16 >> 24) * own.y + (four << 8 >> 24) * own.z + (four >> 24) * own.w;
    }
    return sums;
}

#define BLOCK_2D global void *base, int width, int height, int pitch, int2 at

// A kernel cannot reach the report, so a misaligned read is printed, and gives NaN.
INLINE bool is_allowed(BLOCK_2D) {
    const bool fits = width >= 64 && width <= 1 << 24 && height > 0 && height <= 1 << 24 && pitch >= width;
    if (fits && (size_t)base % 64 == 0 && width % 4 == 0 && pitch % 16 == 0 && at.x % 2 == 0) return true;
    if (get_global_linear_id() == 0) printf("ze-sim: violation: a 2D read is misaligned, or its surface is invalid\n");
    return false;
}

INLINE void read_blocks(BLOCK_2D, int rows, int blocks, private ushort *to) {
    const bool allowed = is_allowed(base, width, height, pitch, at);
    for (int i = 0; i < blocks * rows; i++) {
        const int x = at.x + i / rows * 16 + get_sub_group_local_id(), y = at.y + i % rows;
        const bool is_inside = x >= 0 && 2 * x < width && y >= 0 && y < height;
        to[i] = !allowed ? 0xffff : is_inside ? ((global ushort *)((global uchar *)base + (long)y * pitch))[x] : 0;
    }
}

#define DEFINE_2D_READ(rows, blocks)                                                                                   \
    void BUILTIN intel_sub_group_2d_block_read_16b_##rows##r16x##blocks##c(BLOCK_2D, private ushort *to) {             \
        read_blocks(base, width, height, pitch, at, rows, blocks, to);                                                 \
    }

DEFINE_2D_READ(8, 2)
DEFINE_2D_READ(16, 2)

void BUILTIN intel_sub_group_2d_block_read_transpose_32b_16r8x1c(BLOCK_2D, private uint *to) {
    const bool allowed = is_allowed(base, width, height, pitch, (int2)(2 * at.x, at.y));
    for (int i = 0; i < 8; i++) {
        const int x = at.x + i, y = at.y + get_sub_group_local_id();
        const bool is_inside = x >= 0 && 4 * x < width && y >= 0 && y < height;
        to[i] = !allowed ? ~0u : is_inside ? ((global uint *)((global uchar *)base + (long)y * pitch))[x] : 0;
    }
}

void BUILTIN intel_sub_group_2d_block_prefetch_16b_16r16x2c(BLOCK_2D) { is_allowed(base, width, height, pitch, at); }

// Block reads and writes of local memory, which the CPU runtime has only for global memory.
#define BLOCK_INDEX(i) ((i) * get_max_sub_group_size() + get_sub_group_local_id())
#define DEFINE_BLOCK_READ(name, type, count)                                                                           \
    type##count __attribute__((overloadable)) name(local const type *from) {                                           \
        type##count values;                                                                                            \
        _Pragma("unroll") for (uint i = 0; i < count; i++) values[i] = from[BLOCK_INDEX(i)];                           \
        return values;                                                                                                 \
    }

DEFINE_BLOCK_READ(intel_sub_group_block_read8, uint, 8)
DEFINE_BLOCK_READ(intel_sub_group_block_read_us8, ushort, 8)
DEFINE_BLOCK_READ(intel_sub_group_block_read_us16, ushort, 16)

void __attribute__((overloadable)) intel_sub_group_block_write8(local uint *to, uint8 values) {
#pragma unroll
    for (uint i = 0; i < 8; i++) to[BLOCK_INDEX(i)] = values[i];
}
