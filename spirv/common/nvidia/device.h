// The primitives of ../intel/device.h, which describes them, in PTX.
#define NO_UNROLL _Pragma("unroll 1")
#define SUB_GROUP 32
#define KERNEL __attribute__((reqd_work_group_size(GROUP_SIZE, 1, 1))) kernel void

INLINE uint sub_group_id(void) { return get_local_id(0) / SUB_GROUP; }

// OpenCL C cannot say this, so src/driver/opencl/ptx.rs looks for the comment.
INLINE void keep_room_for_two_groups(void) { __asm__ volatile("// two groups a core"); }

INLINE uint as_uniform(uint value) { return value; }

INLINE uint shuffle_xor_bits(uint value, uint mask) {
    uint result;
    __asm__ volatile("shfl.sync.bfly.b32 %0, %1, %2, 31, -1;" : "=r"(result) : "r"(value), "r"(mask));
    return result;
}

INLINE float4 load_64_floats(global const float *at) { return ((global const float4 *)at)[get_local_id(0) % 16]; }
INLINE uint place_in_64(uint component) { return get_local_id(0) % 16 * 4 + component; }

INLINE float sub_group_sum(float value) {
    UNROLL for (uint mask = 16; mask; mask /= 2) value += as_float(shuffle_xor_bits(as_uint(value), mask));
    return value;
}

INLINE uint sub_group_sum_uint(uint value) {
    UNROLL for (uint mask = 16; mask; mask /= 2) value += shuffle_xor_bits(value, mask);
    return value;
}

INLINE float sub_group_max(float value) {
    UNROLL for (uint mask = 16; mask; mask /= 2) value = fmax(value, as_float(shuffle_xor_bits(as_uint(value), mask)));
    return value;
}

INLINE int dp4a(uint a, uint b, int sum) {
    __asm__("dp4a.s32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b));
    return sum;
}

INLINE void prefetch_line(global const uchar *at) { __asm__ volatile("prefetch.global.L2 [%0];" : : "l"(at)); }

// See ../intel/inline_visa.h. This compiler starts loads early by itself.
INLINE void keep_order(void) {}

#define STREAM(type, at) stream_##type(at)

INLINE uchar stream_uchar(global const uchar *at) { return *at; }

INLINE ushort stream_ushort(global const uchar *at) {
    ushort bits;
    __asm__("ld.global.cs.nc.u16 %0, [%1];" : "=h"(bits) : "l"(at));
    return bits;
}

INLINE uint stream_uint(global const uchar *at) {
    uint word;
    __asm__("ld.global.cs.nc.u32 %0, [%1];" : "=r"(word) : "l"(at));
    return word;
}

INLINE uint2 stream_uint2(global const uchar *at) {
    uint x, y;
    __asm__("ld.global.cs.nc.v2.u32 {%0, %1}, [%2];" : "=r"(x), "=r"(y) : "l"(at));
    return (uint2)(x, y);
}

INLINE uint4 stream_uint4(global const uchar *at) {
    uint x, y, z, w;
    __asm__("ld.global.cs.nc.v4.u32 {%0, %1, %2, %3}, [%4];" : "=r"(x), "=r"(y), "=r"(z), "=r"(w) : "l"(at));
    return (uint4)(x, y, z, w);
}

INLINE float half_to_float(ushort bits) {
    float result;
    __asm__("cvt.f32.f16 %0, %1;" : "=f"(result) : "h"(bits));
    return result;
}

INLINE ushort float_to_half(float value) {
    ushort result;
    __asm__("cvt.rn.f16.f32 %0, %1;" : "=h"(result) : "f"(value));
    return result;
}

INLINE uint pack_halves(float low, float high) {
    uint result;
    __asm__("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(result) : "f"(high), "f"(low));
    return result;
}

INLINE uint permute_bytes(uint low, uint high, uint selector) {
    uint result;
    __asm__("prmt.b32 %0, %1, %2, %3;" : "=r"(result) : "r"(low), "r"(high), "r"(selector));
    return result;
}

// Byte `i` of the result is the entry for nibble `i` of `indices`.
INLINE uint look_up_four(uint indices, uint4 table) {
    const uint lower = permute_bytes(table.x, table.y, indices & 0x7777);
    const uint upper = permute_bytes(table.z, table.w, indices & 0x7777);
    return permute_bytes(lower, upper, 0x3210 | (indices >> 1 & 0x4444));
}

INLINE uint8 look_up_nibbles(uint4 nibbles, uint4 table) {
    uint8 bytes;
    FOR_EACH(i, 4) {
        const uint first = look_up_four(nibbles[i], table), second = look_up_four(nibbles[i] >> 16, table);
        bytes[i] = permute_bytes(first, second, 0x6420);
        bytes[4 + i] = permute_bytes(first, second, 0x7531);
    }
    return bytes;
}
