// The primitives that kernels use, for Intel's compilers.
#pragma OPENCL EXTENSION cl_khr_fp16 : enable

// SPIR-V before 1.4 has no counts for unrolling, so `unroll 1` would be lost.
#define NO_UNROLL _Pragma("nounroll")

// The one width that every Intel GPU runs. Kernels for the matrix units are also built for 8.
#ifndef SUB_GROUP
#define SUB_GROUP 16
#endif
#ifndef DESCRIBE
#define KERNEL __attribute__((intel_reqd_sub_group_size(SUB_GROUP))) kernel void
#endif
#define SPEC_CONSTANT(id) ((uint)__spirv_SpecConstant(id, 0))

int __attribute__((overloadable, const)) __spirv_SpecConstant(int id, int fallback);
int __attribute__((overloadable, const)) dot_4x8packed_ss_int(uint a, uint b);
uint __attribute__((overloadable, convergent)) intel_sub_group_shuffle_xor(uint value, uint mask);

// Unlike a quotient of LOCAL_ID, this tells the compiler that all lanes agree: loads that depend on it are done once.
INLINE uint sub_group_id(void) { return get_sub_group_id(); }

// For a value that all lanes agree on. Before Xe2 the compiler does not always see that of `sub_group_id`.
INLINE uint as_uniform(uint value) { return sub_group_broadcast(value, 0); }

// The value of the lane whose number differs from this lane's by `mask`.
INLINE uint shuffle_xor_bits(uint value, uint mask) { return intel_sub_group_shuffle_xor(value, mask); }

// Reductions over the sub-group. Every lane must take part, and every lane gets the result.
INLINE float sub_group_sum(float value) { return sub_group_reduce_add(value); }
INLINE uint sub_group_sum_uint(uint value) { return sub_group_reduce_add(value); }
INLINE float sub_group_max(float value) { return sub_group_reduce_max(value); }

// Adds the dot product of four signed bytes to `sum`.
INLINE int dp4a(uint a, uint b, int sum) { return sum + dot_4x8packed_ss_int(a, b); }

// Starts to bring a cache line closer. An address that may be misaligned would cost a branch.
INLINE void prefetch_line(global const uchar *at) { prefetch((global const uint *)((size_t)at & ~3ul), 1); }

// Loads what will not be read again soon, so that a cache may drop it before the small tensors that every layer reads.
// The emulator cannot judge Intel's cache controls, so they are not used.
#define STREAM(type, at) (*(global const type *)(at))

INLINE float half_to_float(ushort bits) { return as_half(bits); }
INLINE ushort float_to_half(float value) { return as_ushort((half)value); }

// Replaces each byte, 0 to 15, by that byte of `table`. Intel has no byte permute, so each index bit halves the table.
INLINE uint look_up_bytes(uint indices, uint4 table) {
    const uint16 entries = convert_uint16(as_uchar16(table)) * 0x01010101u;
    const uint4 bits = (uint4)indices >> (uint4)(0, 1, 2, 3) & 0x01010101u;
    const uint4 masks = (bits << 8) - bits;
    const uint8 eight = bitselect(entries.even, entries.odd, (uint8)masks.x);
    const uint4 four = bitselect(eight.even, eight.odd, (uint4)masks.y);
    const uint2 two = bitselect(four.even, four.odd, (uint2)masks.z);
    return bitselect(two.even, two.odd, masks.w);
}

// The same for the low nibbles, if the table is that of doubled 4-bit floats: 0 to 4, 6, 8 and 12, then their
// negatives. Computing those takes half the instructions.
INLINE uint look_up_fp4(uint nibbles, uint4 table) {
    const uint past_four = nibbles & (nibbles >> 2 & 0x01010101u) * 3;
    const uint magnitudes = (nibbles & 0x07070707u) + past_four + (past_four & past_four << 1);
    // Negates without a carry into the next byte.
    const uint flips = (nibbles >> 3 & 0x01010101u) * 127;
    return (magnitudes + flips) ^ flips;
}
