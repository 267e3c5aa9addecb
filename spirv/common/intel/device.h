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

// For declaring a builtin that the whole sub-group calls, and the parameters that all 2D loads share.
#define BUILTIN __attribute__((overloadable, convergent))
#define BLOCK_2D global void *base, int width, int height, int pitch, int2 at

int __attribute__((overloadable, const)) __spirv_SpecConstant(int id, int fallback);
int __attribute__((overloadable, const)) dot_4x8packed_ss_int(uint a, uint b);
uint BUILTIN intel_sub_group_shuffle_xor(uint value, uint mask);
uint4 BUILTIN intel_sub_group_block_read4(global const uint *from);

// Unlike a quotient of LOCAL_ID, this tells the compiler that all lanes agree: loads that depend on it are done once.
INLINE uint sub_group_id(void) { return get_sub_group_id(); }

// Asks the compiler to leave a core the registers for a second group. An Intel thread's registers are its own.
INLINE void keep_room_for_two_groups(void) {}

// For a value that all lanes agree on. Before Xe2 the compiler does not always see that of `sub_group_id`.
INLINE uint as_uniform(uint value) { return sub_group_broadcast(value, 0); }

// The value of the lane whose number differs from this lane's by `mask`.
INLINE uint shuffle_xor_bits(uint value, uint mask) { return intel_sub_group_shuffle_xor(value, mask); }

// 16 neighbouring lanes, which agree on the address, load 64 floats that are aligned to 16 bytes. `place_in_64` says
// which of them this lane's are. With one address for all lanes, no register holds one for each.
#if SUB_GROUP == 16
INLINE float4 load_64_floats(global const float *at) {
    return as_float4(intel_sub_group_block_read4((global const uint *)at));
}
INLINE uint place_in_64(uint component) { return 16 * component + (uint)get_local_id(0) % 16; }
#endif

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
INLINE uint pack_halves(float low, float high) { return as_uint((half2)((half)low, (half)high)); }

// Of each pair of words, swaps the first's bits under `mask` with the second's that are `distance` lower.
INLINE uint4 exchange_bits(uint2 first, uint2 second, uint mask, uint distance) {
    return (uint4)(bitselect(first, second << distance, (uint2)mask),
                   bitselect(first >> distance, second, (uint2)mask));
}

// Bit `b` of a nibble of word `w` becomes bit `w` of that nibble of word `b`.
INLINE uint4 transpose_nibbles(uint4 words) {
    const uint4 pairs = exchange_bits(words.even, words.odd, 0xaaaaaaaa, 1);
    return exchange_bits(pairs.even, pairs.odd, 0xcccccccc, 2);
}

// The Boolean function of two words that has the low four bits of `truths` for its truth table.
INLINE uint function_of_two(uint2 inputs, uint truths) {
    const uint a = inputs.x, b = inputs.y;
    const uint all[16] = {0,     ~(a | b), a & ~b, ~b,     ~a & b, ~a,     a ^ b, ~(a & b),
                          a & b, ~(a ^ b), a,      a | ~b, b,      ~a | b, a | b, ~0u};
    return all[truths & 15];
}

// Replaces each nibble by that byte of `table`: first the low nibbles, and then the high ones. The table must be a
// constant. Intel has no byte permute, so the 32 indices are cut into four planes of bits, of which each bit of the
// result is a Boolean function.
INLINE uint8 look_up_nibbles(uint4 nibbles, uint4 table) {
    const uint4 in = transpose_nibbles(nibbles);
    uint8 out;
    FOR_EACH(bit, 8) {
        uint4 quarters;
        FOR_EACH(i, 4) quarters[i] = function_of_two(in.lo, (table[i] >> bit & 0x01010101u) * 0x01020408u >> 24);
        const uint2 halves = bitselect(quarters.even, quarters.odd, in.zz);
        out[bit] = bitselect(halves.x, halves.y, in.w);
    }
    const uint4 low = transpose_nibbles(out.lo), high = transpose_nibbles(out.hi);
    return (uint8)(exchange_bits(low.lo, high.lo, 0xf0f0f0f0, 4), exchange_bits(low.hi, high.hi, 0xf0f0f0f0, 4))
        .s01452367;
}
