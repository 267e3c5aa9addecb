// How the tiled kernels bring a stage of K and V to SLM, as the tiles of half floats that common/matrix.h describes.
// Here a vector is a `uint4` of eight halves.
#ifndef TILE_STAGING_H
#define TILE_STAGING_H
#include "attention/tile_mask.h"
#include "quant/kv_cache.h"

// Whether K stays out of SLM, and the sub-groups read it with 2D loads.
TUNED_CONSTANT(Bool, K_2D_LOADS);
// Whether V is the start of K's rows, as in latent attention. Both are then staged from one read.
CONSTANT(Bool, V_IS_K);

// A square is two tiles: of 8 keys each for K, and of 8 values each for V. Gaps between the squares spread the stores
// of neighbouring lanes over the banks. This counts the vectors of a square with the widest gap.
EXPORT(SQUARE_PITCH, 34);

// Lanes with neighbouring sub-blocks store two squares apart, so those get a gap after every second square. That needs
// slices of whole pairs, or the offsets within a slice would not be constants.
INLINE uint square_offset(uint square, Type type) {
    const bool is_paired = !IS_FLOAT(type) && K_SLICE_SQUARES % 2 == 0 && V_SLICE_SQUARES % 2 == 0;
    return is_paired ? 2 * TILE_VECTORS * square + square / 2 : SQUARE_PITCH * square;
}

// An item reads a chunk of a row at once: one vector of floats, or a quantized sub-block.
#define CHUNK_VECTORS(type) (IS_FLOAT(type) ? 1 : 4)
#define CHUNKS_IN(n_values, type) ((n_values) / (8 * CHUNK_VECTORS(type)))

// Floats are in `low`, as halves.
INLINE SubBlock load_chunk(ConstBytes row, uint index, Type type) {
    if (!IS_FLOAT(type)) return cache_sub_block(row, index, type);
    SubBlock chunk = {(uint4)0, (uint4)0, (float2)0, (float2)0};
    if (type == TYPE_F16) {
        chunk.low = ((global const uint4 *)row)[index];
    } else {
        const float8 values = load8(row, 1, 8 * index, UINT_MAX, TYPE_F8, true);
        FOR_EACH(i, 4) chunk.low[i] = pack_halves(values[2 * i], values[2 * i + 1]);
    }
    return chunk;
}

// Quantized values are multiplied by `gain`. Floats need none.
INLINE uint4 vector_of(SubBlock chunk, uint index, Type type, float gain) {
    const uint4 words = index < 2 ? chunk.low : chunk.high;
    if (IS_FLOAT(type)) return words;
    const float scale = gain * (index < 2 ? chunk.scale.x : chunk.scale.y);
    const float offset = gain * (index < 2 ? chunk.offset.x : chunk.offset.y);
    const uint2 two = index % 2 ? words.hi : words.lo;
    if (!cache_has_offset(type)) return multiply_bytes(two, scale);
    return (uint4)(scale_bytes(two.x, scale, offset), scale_bytes(two.y, scale, offset));
}

// A quantized cache may hold more than F16 can. Its gain is 1 until a key overflows, and from then on suits the largest
// bound that did. That bound is kept in SLM as the bits of a float, and is zero until then.
INLINE float gain_for(uint overflow, Type type) {
    return !IS_FLOAT(type) && overflow ? f16_gain(as_float(overflow)) : 1;
}

// One cache's part in a stage.
typedef struct {
    Cache cache;
    uint sub_group, start, n_keys;
    local const uchar *visible_bits;
    float gain;
    local uint *overflow;
} Stage;

// `key` counts from the stage's start. Beyond the last key it gives that one's row.
INLINE ConstBytes stage_row(Stage stage, uint key) {
    const bool is_whole = MASK_LOADS == MASK_VECTORIZED;
    return near_row(stage.cache, stage.start, is_whole ? key : min(key, stage.n_keys - 1 - stage.start));
}

INLINE uint lane_in(Stage stage) { return (LANE + opaque_zero(stage.start)) % SUB_GROUP; }

// Keys that none of the group's queries sees do not count, nor those that no gain would make finite.
INLINE void report_overflow(Stage stage, uint key, SubBlock chunk, Type type) {
    if (IS_FLOAT(type)) return;
    const float bound = sub_block_bound(chunk.scale, chunk.offset);
    if (!(bound > F16_MAX * inverse_power(stage.gain))) return;
    if (bound < INFINITY && stage.visible_bits[key / 8] >> key % 8 & 1) atomic_max(stage.overflow, as_uint(bound));
}

// The group's items share a stage's pieces of work in rounds. In each, an item has a batch of them, whose loads
// overlap. The last 16 pieces may be done several times.
#define MAX_BATCH 8
typedef struct {
    SubBlock chunks[MAX_BATCH];
    uint keys[MAX_BATCH], places[MAX_BATCH]; // in the stage, and among the row's chunks
} Pieces;

// A piece of K is a chunk. One of V is two neighbouring keys' chunks of floats, or one key's sub-block. Where V is in
// K, its pieces serve both, and those of K are only the rest of the row, which saves a round. But quantized pieces of
// both kinds spill unless there are registers to spare, so without those V's pieces go on to the row's end.
#define STAGES_K_WITH_V (V_IS_K && !K_2D_LOADS)
#define V_TAKES_WHOLE_ROWS (STAGES_K_WITH_V && !IS_FLOAT(V_TYPE) && !HAS_SPARE_REGISTERS)
#define V_ROW_CHUNKS CHUNKS_IN(V_TAKES_WHOLE_ROWS ? K_HEAD_SIZE : V_HEAD_SIZE, V_TYPE)
#define K_FIRST_CHUNK (V_IS_K ? V_ROW_CHUNKS : 0)
#define HAS_K_PIECES (!K_2D_LOADS && CHUNKS_IN(K_HEAD_SIZE, K_TYPE) > K_FIRST_CHUNK)
// Never zero, since even code that does not run divides by it.
#define K_ROW_CHUNKS (HAS_K_PIECES ? CHUNKS_IN(K_HEAD_SIZE, K_TYPE) - K_FIRST_CHUNK : 1)
#define V_PIECE_KEYS (IS_FLOAT(V_TYPE) ? 2 : 1)
#define K_PIECES (HAS_K_PIECES ? STAGE_KEYS * K_ROW_CHUNKS : 0)
#define V_PIECES (STAGE_KEYS / V_PIECE_KEYS * V_ROW_CHUNKS)
// A batch takes the registers that the sums and Q leave.
#define STAGING_VECTORS (HAS_SPARE_REGISTERS ? 8 : 4)
#define DIVIDE_UP(a, b) (((a) + (b) - 1) / (b))
#define K_BATCH CONST_MIN(DIVIDE_UP(STAGE_KEYS *K_ROW_CHUNKS, GROUP_SIZE), STAGING_VECTORS / CHUNK_VECTORS(K_TYPE))
#define V_BATCH CONST_MIN(DIVIDE_UP(V_PIECES, GROUP_SIZE), STAGING_VECTORS / CHUNK_VECTORS(V_TYPE) / V_PIECE_KEYS)
#define K_ROUNDS DIVIDE_UP(K_PIECES, K_BATCH *GROUP_SIZE)
#define V_ROUNDS DIVIDE_UP(V_PIECES, V_BATCH *GROUP_SIZE)

// The last sub-groups are the first to take V and the prefetches. They have the least of K, and in decode no queries.
INLINE uint rank_from_last(Stage stage) { return GROUP_SIZE / SUB_GROUP - 1 - stage.sub_group; }

INLINE bool has_pieces(uint round, uint batch, uint rank, uint count) {
    return count % (batch * GROUP_SIZE) == 0 ? round * batch * GROUP_SIZE < count
                                             : round * batch * GROUP_SIZE + rank * SUB_GROUP < count;
}

// The row and the column of an item's piece `i` of a batch. Where the sizes allow, its pieces share their arithmetic.
INLINE uint2 piece_at(uint round, uint batch, uint i, uint item, uint rows, uint columns) {
    const uint count = rows * columns, start = (round * batch + i) * GROUP_SIZE;
    const bool is_whole = count % (batch * GROUP_SIZE) == 0 || (batch == 1 && count % SUB_GROUP == 0);
    if (is_whole && GROUP_SIZE % columns == 0) return (uint2)(start / columns + item / columns, item % columns);
    if (is_whole && columns % GROUP_SIZE == 0) return (uint2)(start / columns, start % columns + item);
    const uint piece = is_whole ? start + item : min(start + item, count - 16 + item % 16);
    return (uint2)(piece / columns, piece % columns);
}

// Where a vector of a key lies in K's squares. The keys take the order that leaves each lane with the scores of
// consecutive ones.
INLINE uint k_vector_index(uint key, uint vector) {
    const uint tile = key / PART % 2, column = key % 16 / (2 * PART) * PART + key % PART;
    return square_offset(key / 16 * K_SQUARES + vector / 2, K_TYPE) + tile * TILE_VECTORS + 2 * column + vector % 2;
}

// Where a tile lies in V's squares, for the keys from `16 * row` on.
INLINE uint v_tile_index(uint row, uint tile) {
    return square_offset(row * V_SQUARES + tile / 2, V_TYPE) + tile % 2 * TILE_VECTORS;
}

// The slices may reach beyond the head. No stage writes there.
INLINE void clear_k_padding(local uint4 *squares) {
    const uint padding = 2 * K_SQUARES - K_HEAD_SIZE / 8;
    NO_UNROLL for (uint key = LOCAL_ID; key < STAGE_KEYS; key += GROUP_SIZE) FOR_EACH(i, padding)
        squares[k_vector_index(key, K_HEAD_SIZE / 8 + i)] = 0;
}

INLINE void load_k(private Pieces *pieces, Stage k, uint round) {
    FOR_EACH(i, K_BATCH) {
        const uint2 at = piece_at(round, K_BATCH, i, k.sub_group * SUB_GROUP + lane_in(k), STAGE_KEYS, K_ROW_CHUNKS);
        pieces->keys[i] = at.x;
        pieces->places[i] = K_FIRST_CHUNK + at.y;
        pieces->chunks[i] = load_chunk(stage_row(k, at.x), pieces->places[i], K_TYPE);
    }
}

INLINE void store_k(local uint4 *squares, private const Pieces *pieces, Stage k) {
    FOR_EACH(i, K_BATCH) {
        local uint4 *own = squares + k_vector_index(pieces->keys[i], pieces->places[i] * CHUNK_VECTORS(K_TYPE));
        FOR_EACH(n, CHUNK_VECTORS(K_TYPE)) own[k_vector_index(0, n)] = vector_of(pieces->chunks[i], n, K_TYPE, k.gain);
    }
    FOR_EACH(i, K_BATCH) report_overflow(k, pieces->keys[i], pieces->chunks[i], K_TYPE);
}

// The second key's floats go to `high`.
INLINE void load_v(private Pieces *pieces, Stage v, uint round) {
    // This many lanes take the same chunk of different keys. Neighbours do, so that their stores meet in no bank. But
    // where a load costs a turn for each line that eight neighbours touch, those take one line of floats.
    const uint lanes = IS_FLOAT(V_TYPE) ? 8 : 4, item = rank_from_last(v) * SUB_GROUP + lane_in(v);
    const uint run = LOADS_BY_EIGHT_LANES && IS_FLOAT(V_TYPE) && V_ROW_CHUNKS % 8 == 0 ? 8 : 1;
    FOR_EACH(i, V_BATCH) {
        const uint2 at = piece_at(round, V_BATCH, i, item, STAGE_KEYS / V_PIECE_KEYS / lanes, lanes * V_ROW_CHUNKS);
        const uint key = (lanes * at.x + at.y / run % lanes) * V_PIECE_KEYS;
        const uint place = at.y / (lanes * run) * run + at.y % run;
        pieces->keys[i] = key;
        pieces->places[i] = place;
        pieces->chunks[i] = load_chunk(stage_row(v, key), place, V_TYPE);
        if (IS_FLOAT(V_TYPE)) pieces->chunks[i].high = load_chunk(stage_row(v, key + 1), place, V_TYPE).low;
    }
}

// The lanes of two neighbouring keys swap halves of their sub-blocks. The even lane gets both low halves, and the odd
// lane both high ones. The even key's is then `low`.
INLINE SubBlock swap_halves(SubBlock own) {
    const bool is_odd = LOCAL_ID % 2;
    uint4 words;
    FOR_EACH(i, 4) words[i] = shuffle_xor_bits(is_odd ? own.low[i] : own.high[i], 1);
    const float scale = shuffle_xor(is_odd ? own.scale.x : own.scale.y, 1);
    const float offset = cache_has_offset(V_TYPE) ? shuffle_xor(is_odd ? own.offset.x : own.offset.y, 1) : 0;
    return (SubBlock){.low = is_odd ? words : own.low,
                      .high = is_odd ? own.high : words,
                      .scale = (float2)(is_odd ? scale : own.scale.x, is_odd ? own.scale.y : scale),
                      .offset = (float2)(is_odd ? offset : own.offset.x, is_odd ? own.offset.y : offset)};
}

// Each word has one value of two keys. `both` has the even key in `low`, and the odd one in `high`.
INLINE uint8 transposed_vector(SubBlock both, uint index, float gain) {
    // Unless the keys' own vectors are needed too, the values are best converted straight into their places.
    if (!IS_FLOAT(V_TYPE) && !STAGES_K_WITH_V && !cache_has_offset(V_TYPE)) {
        const uint4 words = index ? (uint4)(both.low.hi, both.high.hi) : (uint4)(both.low.lo, both.high.lo);
        return (uint8)(multiply_byte_pairs(words.xz, gain * both.scale),
                       multiply_byte_pairs(words.yw, gain * both.scale));
    }
    const uint4 even = vector_of(both, index, V_TYPE, gain), odd = vector_of(both, 2 + index, V_TYPE, gain);
    uint8 pairs;
    FOR_EACH(word, 4) {
        pairs[2 * word] = low_halves(even[word], odd[word]);
        pairs[2 * word + 1] = high_halves(even[word], odd[word]);
    }
    return pairs;
}

// V is transposed on its way. An item stores the same values of two neighbouring keys, which make whole words: 8 floats
// of each, or 16 quantized values.
INLINE void store_v(local uint4 *squares, local uint4 *k_squares, private const Pieces *pieces, Stage v) {
    FOR_EACH(i, V_BATCH) {
        const uint key = pieces->keys[i], place = pieces->places[i];
        const SubBlock both = IS_FLOAT(V_TYPE) ? pieces->chunks[i] : swap_halves(pieces->chunks[i]);
        const uint vector = IS_FLOAT(V_TYPE) ? place : 4 * place + key % 2 * 2;
        local uint *words = (local uint *)(squares + v_tile_index(key / 16, vector)) + key % 16 / 2;
        local uint4 *k_vectors = k_squares + k_vector_index(key / 2 * 2, vector);
        FOR_EACH(n, IS_FLOAT(V_TYPE) ? 1 : 2) {
            FOR_EACH(odd, STAGES_K_WITH_V ? 2 : 0)
                k_vectors[k_vector_index(odd, n)] = vector_of(both, 2 * odd + n, V_TYPE, v.gain);
            if (V_TAKES_WHOLE_ROWS && vector >= V_HEAD_SIZE / 8) continue;
            const uint8 pairs = transposed_vector(both, n, v.gain);
            FOR_EACH(value, 8) words[4 * v_tile_index(0, n) + 8 * value] = pairs[value];
        }
    }
    FOR_EACH(i, V_BATCH) report_overflow(v, pieces->keys[i], pieces->chunks[i], V_TYPE);
}

// A hidden key has a weight of zero, but zero times infinity is NaN. So a value that is not finite becomes zero, and
// its key's entry of `spoiled_in` becomes the stage's start, as does the entry after the keys'. That makes the score
// NaN for the queries that see the key.
INLINE void remove_infinities(local uint4 *squares, local uint *spoiled_in, Stage v) {
    const uint row_vectors = V_HEAD_SIZE / 8 * TILE_VECTORS;
    NO_UNROLL for (uint i = v.sub_group * SUB_GROUP + lane_in(v); i < STAGE_KEYS / 16 * row_vectors; i += GROUP_SIZE) {
        local uint4 *vector =
            squares + v_tile_index(i / row_vectors, i % row_vectors / TILE_VECTORS) + i % TILE_VECTORS;
        // Only an exponent of all ones carries into the sign.
        const uint4 carries = (*vector & 0x7c007c00u) + 0x04000400u;
        if (!((carries.x | carries.y | carries.z | carries.w) & 0x80008000u)) continue;
        NO_UNROLL for (uint n = 0; n < 8; n++) {
            local ushort *value = (local ushort *)vector + n;
            if ((*value & 0x7c00) != 0x7c00) continue;
            *value = 0;
            spoiled_in[i / row_vectors * 16 + i % 2 * 8 + n] = spoiled_in[STAGE_KEYS] = v.start;
        }
    }
}

// Of a line that two rows share, the one in which it starts takes care. The other is the next key's, or belongs to a
// head whose group runs at the same time.
INLINE void prefetch_stage(Stage stage, uint start, uint n_values, Type type) {
#if HAS_2D_LOADS
    if (K_2D_LOADS) {
        const uint columns = (n_values + 31) / 32, count = STAGE_KEYS / 16 * columns, step = GROUP_SIZE / SUB_GROUP;
        FOR_EACH(i, (count + step - 1) / step) {
            const uint block = i * step + sub_group_id();
            const int2 at = (int2)(block % columns * 32, start + block / columns * 16);
            if (block < count)
                prefetch_16_rows(stage.cache.data, 2 * n_values, stage.n_keys, stage.cache.row_stride, at);
        }
        return;
    }
#endif
    stage.start = start;
    const uint row_bytes = cache_bytes(n_values, type), row_lines = (row_bytes + 63) / 64;
    const uint item = rank_from_last(stage) * SUB_GROUP + lane_in(stage), lines_at_once = GROUP_SIZE / STAGE_KEYS;
    if (rank_from_last(stage) * SUB_GROUP >= STAGE_KEYS * row_lines) return;
    const ConstBytes row = stage_row(stage, item % STAGE_KEYS);
    FOR_EACH(i, (row_lines + lines_at_once - 1) / lines_at_once) {
        const uint offset = -(uint)(size_t)row % 64 + (i * lines_at_once + item / STAGE_KEYS) * 64;
        if (offset < row_bytes) prefetch_line(row + offset);
    }
}

INLINE void prefetch_stages(Stage k, Stage v, uint start) {
    prefetch_stage(k, start, K_HEAD_SIZE, K_TYPE);
    if (!V_IS_K) prefetch_stage(v, start, V_HEAD_SIZE, V_TYPE);
}

// Waits until the group has finished with the stage before, and replaces it. It also prefetches the stage that starts
// at `next`, if there is one. Where the registers allow, all those reads are under way while it waits.
INLINE void stage_keys(local uint4 *k_squares, local uint4 *v_squares, Stage k, Stage v, bool has_next, uint next) {
    const uint rounds = K_ROUNDS > V_ROUNDS ? K_ROUNDS : V_ROUNDS;
    if (!HAS_SPARE_REGISTERS) barrier(CLK_LOCAL_MEM_FENCE);
    NO_UNROLL for (uint round = 0; round < rounds; round++) {
        const bool has_k = has_pieces(round, K_BATCH, k.sub_group, K_PIECES);
        const bool has_v = has_pieces(round, V_BATCH, rank_from_last(v), V_PIECES);
        Pieces k_pieces, v_pieces;
        if (has_k) load_k(&k_pieces, k, round);
        if (HAS_SPARE_REGISTERS && has_v) load_v(&v_pieces, v, round);
        if (HAS_SPARE_REGISTERS && round == 0) {
            if (has_next) prefetch_stages(k, v, next);
            barrier(CLK_LOCAL_MEM_FENCE);
        }
        if (has_k) store_k(k_squares, &k_pieces, k);
        if (!HAS_SPARE_REGISTERS && has_v) load_v(&v_pieces, v, round);
        if (has_v) store_v(v_squares, k_squares, &v_pieces, v);
    }
    if (!HAS_SPARE_REGISTERS && has_next) prefetch_stages(k, v, next);
}

#endif
