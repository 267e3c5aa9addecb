// How flash_attn_xmx brings a stage of K and V to SLM, as the tiles of half floats that common/matrix.h describes.
// Here a vector is a `uint4` of eight halves.
#ifndef XMX_STAGING_H
#define XMX_STAGING_H
#include "attention/flash_attn.h"
#include "common/matrix.h"
#include "quant/kv_cache.h"

TUNED_CONSTANT(uint, STAGE_KEYS);
// The values of each row of V that a group takes.
TUNED_CONSTANT(uint, SLICE_VALUES);

// A tile of K is 16 values of 8 keys, and a tile of V is 8 values of 16 keys. These are the tiles along a row.
#define K_TILES ((K_HEAD_SIZE + 15) / 16)
#define V_TILES (SLICE_VALUES / 8)
// The gap spreads the stores of neighbouring lanes over the banks.
#define TILE_PITCH (TILE_VECTORS + 2)
#define HALF_NAN 0x7e00u

// An item reads a chunk of a row at once: one vector of floats, or a quantized sub-block.
#define MAX_CHUNK_VECTORS 4
#define CHUNK_VECTORS(type) (IS_FLOAT(type) ? 1 : MAX_CHUNK_VECTORS)
#define K_CHUNK_VALUES (8 * CHUNK_VECTORS(K_TYPE))
#define V_CHUNK_VALUES (8 * CHUNK_VECTORS(V_TYPE))

// Quantized values are multiplied by `gain`, and a bound of them before that is returned. Floats need neither.
INLINE float load_chunk(ConstBytes row, uint chunk, Type type, float gain, uint4 *vectors) {
    if (type == TYPE_F16) {
        vectors[0] = ((global const uint4 *)row)[chunk];
    } else if (type == TYPE_F8) {
        const float8 values = load8(row, 1, 8 * chunk, UINT_MAX, TYPE_F8, true);
        FOR_EACH(i, 4) vectors[0][i] = pack_halves(values[2 * i], values[2 * i + 1]);
    } else {
        const SubBlock sub_block = cache_sub_block(row, chunk, type);
        FOR_EACH(i, 4) {
            const uint4 words = i < 2 ? sub_block.low : sub_block.high;
            const float scale = gain * (i < 2 ? sub_block.scale.x : sub_block.scale.y);
            const float offset = gain * (i < 2 ? sub_block.offset.x : sub_block.offset.y);
            vectors[i] = (uint4)(scale_bytes(i % 2 ? words.z : words.x, scale, offset),
                                 scale_bytes(i % 2 ? words.w : words.y, scale, offset));
        }
        return sub_block_bound(sub_block.scale, sub_block.offset);
    }
    return 0;
}

// A quantized cache may hold more than F16 can. Its gain is 1 until a key overflows, and from then on suits the largest
// bound that did. That bound is kept in SLM as the bits of a float, and is zero until then.
INLINE float gain_for(uint overflow, Type type) {
    return !IS_FLOAT(type) && overflow ? f16_gain(as_float(overflow)) : 1;
}

INLINE void report_overflow(local uint *overflow, float bound, float gain) {
    if (bound * gain > F16_MAX) atomic_max(overflow, as_uint(bound));
}

// Keys that none of the group's queries sees do not count, nor those that no gain would make finite.
INLINE float raise_bound(float bound, float key_bound, local const uchar *visible_bits, uint key) {
    const bool is_visible = visible_bits[key / 8] >> key % 8 & 1;
    return fmax(bound, is_visible && key_bound < INFINITY ? key_bound : 0);
}

// A loop in which the group's items share `count` chunks of `size` values, with OWN_CHUNK for its index. The last chunk
// may be done twice. An item has as many loads in flight as the registers of the scores, which are idle now, can hold.
#define CHUNKS_IN_FLIGHT(count, size) \
    CONST_MIN(((count) + GROUP_SIZE - 1) / GROUP_SIZE, (STAGE_KEYS + (size) - 1) / (size))
#define FOR_EACH_OF_GROUP(count, size) \
    NO_UNROLL for (uint first_chunk = 0; first_chunk < (count); \
                   first_chunk += CHUNKS_IN_FLIGHT(count, size) * GROUP_SIZE) \
        FOR_EACH(load, CHUNKS_IN_FLIGHT(count, size))
#define OWN_CHUNK(count, size) \
    ((count) % (CHUNKS_IN_FLIGHT(count, size) * GROUP_SIZE) \
         ? min(first_chunk + load * GROUP_SIZE + LOCAL_ID, (count) - 1) \
         : first_chunk + load * GROUP_SIZE + LOCAL_ID)

// Where a vector of a key lies in K's tiles. The keys take the order that leaves each lane with the scores of
// consecutive ones.
INLINE uint k_vector_index(uint key, uint vector) {
    const uint tile = key / 16 * 2 + key / PART % 2, column = key % 16 / (2 * PART) * PART + key % PART;
    return (tile * K_TILES + vector / 2) * TILE_PITCH + 2 * column + vector % 2;
}

INLINE void stage_k(local uint4 *tiles, Cache k, uint start, uint end, local const uchar *visible_bits, float gain,
                    local uint *overflow) {
    const uint row_chunks = K_TILES * 16 / K_CHUNK_VALUES;
    float bound = 0;
    FOR_EACH_OF_GROUP(STAGE_KEYS *row_chunks, K_CHUNK_VALUES) {
        const uint i = OWN_CHUNK(STAGE_KEYS * row_chunks, K_CHUNK_VALUES), key = i / row_chunks, chunk = i % row_chunks;
        const ConstBytes row = cache_row(k, min(start + key, end - 1));
        uint4 vectors[MAX_CHUNK_VECTORS];
        const float key_bound = load_chunk(row, min(chunk, K_HEAD_SIZE / K_CHUNK_VALUES - 1), K_TYPE, gain, vectors);
        bound = raise_bound(bound, key_bound, visible_bits, key);
        FOR_EACH(n, CHUNK_VECTORS(K_TYPE)) {
            const uint vector = chunk * CHUNK_VECTORS(K_TYPE) + n;
            // A head may end in the middle of a tile.
            tiles[k_vector_index(key, vector)] = K_HEAD_SIZE % 16 && vector == K_HEAD_SIZE / 8 ? 0 : vectors[n];
        }
    }
    if (!IS_FLOAT(K_TYPE)) report_overflow(overflow, bound, gain);
}

// V is transposed on its way. An item takes the same chunk of two neighbouring keys, so that it stores whole words.
INLINE void stage_v(local uint4 *tiles, Cache v, uint start, uint end, uint first_value,
                    local const uchar *visible_bits, float gain, local uint *overflow) {
    const uint row_chunks = SLICE_VALUES / V_CHUNK_VALUES;
    float bound = 0;
    FOR_EACH_OF_GROUP(STAGE_KEYS / 2 * row_chunks, V_CHUNK_VALUES) {
        const uint i = OWN_CHUNK(STAGE_KEYS / 2 * row_chunks, V_CHUNK_VALUES);
        const uint chunk = i / 8 % row_chunks, tile_row = i / 8 / row_chunks, key = 16 * tile_row + i % 8 * 2;
        const uint in_head = min(first_value / V_CHUNK_VALUES + chunk, V_HEAD_SIZE / V_CHUNK_VALUES - 1);
        uint4 even[MAX_CHUNK_VECTORS], odd[MAX_CHUNK_VECTORS];
        const float even_bound = load_chunk(cache_row(v, min(start + key, end - 1)), in_head, V_TYPE, gain, even);
        const float odd_bound = load_chunk(cache_row(v, min(start + key + 1, end - 1)), in_head, V_TYPE, gain, odd);
        bound = raise_bound(bound, even_bound, visible_bits, key);
        bound = raise_bound(bound, odd_bound, visible_bits, key + 1);
        FOR_EACH(n, CHUNK_VECTORS(V_TYPE)) {
            const uint tile = tile_row * V_TILES + chunk * CHUNK_VECTORS(V_TYPE) + n;
            local uint *words = (local uint *)(tiles + tile * TILE_PITCH) + i % 8;
            FOR_EACH(word, 4) {
                words[16 * word] = even[n][word] & 0xffff | odd[n][word] << 16;
                words[16 * word + 8] = even[n][word] >> 16 | odd[n][word] & 0xffff0000;
            }
        }
    }
    if (!IS_FLOAT(V_TYPE)) report_overflow(overflow, bound, gain);
}

// A hidden key has a weight of zero, but zero times infinity is NaN. So a value that is not finite becomes zero, and
// its key becomes NaN instead: the mask replaces that score for just those queries that must not see it.
INLINE void move_infinities_to_keys(local uint4 *v_tiles, local uint4 *k_tiles) {
    NO_UNROLL for (uint i = LOCAL_ID; i < STAGE_KEYS / 16 * V_TILES * TILE_VECTORS; i += GROUP_SIZE) {
        const uint tile = i / TILE_VECTORS;
        local uint4 *vector = v_tiles + tile * TILE_PITCH + i % TILE_VECTORS;
        // Only an exponent of all ones carries into the sign.
        const uint4 carries = (*vector & 0x7c007c00u) + 0x04000400u;
        if (!((carries.x | carries.y | carries.z | carries.w) & 0x80008000u)) continue;
        NO_UNROLL for (uint n = 0; n < 8; n++) {
            local ushort *value = (local ushort *)vector + n;
            if ((*value & 0x7c00) != 0x7c00) continue;
            *value = 0;
            *(local uint *)(k_tiles + k_vector_index(tile / V_TILES * 16 + i % 2 * 8 + n, 0)) = HALF_NAN;
        }
    }
}

INLINE void prefetch_stage(Cache cache, uint row_bytes, uint start, uint end) {
    const uint row_lines = (row_bytes + 63) / 64;
    NO_UNROLL for (uint i = LOCAL_ID; i < STAGE_KEYS * row_lines; i += GROUP_SIZE)
        prefetch_line(cache_row(cache, min(start + i / row_lines, end - 1)) + i % row_lines * 64);
}

#endif
