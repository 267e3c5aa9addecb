// The one place with inline vISA, the assembly language of Intel's compiler. A module that has any is built once more
// WITHOUT_INLINE_VISA, for a driver that refuses it.
//
// - `keep_order` lets the compiler move no instruction past it. It becomes no instruction itself.
// - `scale_16_bytes` gives 16 signed bytes, each times `scale` plus `offset`, as half floats. Each four are in the
//   order 0, 2, 1, 3, since Xe2 restricts other ways to read bytes than with an even stride.
#ifdef WITHOUT_INLINE_VISA

INLINE void keep_order(void) {}

INLINE uint8 scale_16_bytes(uint4 bytes, float scale, float offset) {
    uint8 pairs;
    FOR_EACH(word, 4)
        FOR_EACH(odd, 2) {
            // The plain spelling takes seven instructions a value, and a dot product picks a byte in one.
            const float low = dp4a(bytes[word], 1 << 8 * odd, 0), high = dp4a(bytes[word], 1 << 8 * odd + 16, 0);
            pairs[2 * word + odd] = pack_halves(fma(low, scale, offset), fma(high, scale, offset));
        }
    return pairs;
}

#else

INLINE void keep_order(void) { __asm__ volatile("fence_sw"); }

// The compiler would cut a `half2` into two instructions that each leave half of the lanes idle. A register holds
// one word of each lane, and so this many halves.
#if SUB_GROUP == 8
#define HALVES "16"
#else
#define HALVES "32"
#endif

// clang-format off
#define ALIAS(name, type, count, operand) \
    ".decl " name " v_type=G type=" type " num_elts=" count " align=GRF alias=<%" #operand ",0>\n"
#define ON_ALL_HALVES(operation) operation " (M1_NM," HALVES ") "
// With its sign flipped and under the exponent of 8, a byte is 9 plus the signed byte / 128.
#define PLACE_BYTES(pair, word, odd) \
    ON_ALL_HALVES("xor") "bits(" #pair ",0)<1> bytes(" #word "," #odd ")<2;1,0> 0x4880:uw\n"
#define SUBTRACT_NINE(pair, word, odd) \
    ON_ALL_HALVES("add") "halves(" #pair ",0)<1> halves(" #pair ",0)<1;1,0> 0xc880:hf\n"
#define SCALE(pair, word, odd) \
    ON_ALL_HALVES("mad") "halves(" #pair ",0)<1> halves(" #pair ",0)<1;1,0> scales(0,0)<1;1,0> offsets(0,0)<1;1,0>\n"
#define EACH_PAIR(F) F(0, 0, 0) F(1, 0, 1) F(2, 1, 0) F(3, 1, 1) F(4, 2, 0) F(5, 2, 1) F(6, 3, 0) F(7, 3, 1)

// The scale is rounded to a half float too. Taken 128 times, it is no smaller than the values, so it underflows last.
INLINE uint8 scale_16_bytes(uint4 bytes, float scale, float offset) {
    uint8 pairs;
    __asm__("{\n"
            ALIAS("bits", "uw", HALVES "*8", 0) ALIAS("halves", "hf", HALVES "*8", 0) ALIAS("bytes", "ub", HALVES "*8", 1)
            ALIAS("scales", "hf", HALVES, 2) ALIAS("offsets", "hf", HALVES, 3)
            EACH_PAIR(PLACE_BYTES) EACH_PAIR(SUBTRACT_NINE) EACH_PAIR(SCALE)
            "}"
            : "=rw"(pairs)
            : "rw"(bytes), "rw"(pack_halves(128 * scale, 128 * scale)), "rw"(pack_halves(offset, offset)));
    return pairs;
}
// clang-format on

#endif
