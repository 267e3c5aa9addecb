// How a group reads the cache for a stage, and unpacks it to the tiles of half floats that common/matrix.h describes.
// Here a vector is a `uint4` of eight halves.
#ifndef TILE_PIECES_H
#define TILE_PIECES_H
#include "attention/tile_mask.h"
#include "quant/kv_cache.h"

// Whether K stays out of SLM, and the sub-groups read it with 2D loads.
TUNED_CONSTANT(Bool, K_2D_LOADS);
// Whether V is the start of K's rows, as in latent attention. Both are then staged from one read.
CONSTANT(Bool, V_IS_K);

// A square is two tiles, of 8 keys each unless it is transposed. Gaps between the squares spread the stores of
// neighbouring lanes over the banks. This counts the vectors of a square with the widest gap.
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

// The group's items share a stage's pieces of work in rounds. In each, an item has a batch of them, whose loads
// overlap. The last 16 pieces may be done several times.
#define MAX_BATCH 8
typedef struct {
    SubBlock chunks[MAX_BATCH];
    uint keys[MAX_BATCH], places[MAX_BATCH]; // in the stage, and among the row's chunks
} Pieces;

// Keys that none of the group's queries sees do not count, nor those that no gain would make finite.
INLINE void report_overflows(Stage stage, private const Pieces *pieces, uint batch, Type type) {
    FOR_EACH(i, IS_FLOAT(type) ? 0 : batch) {
        const float bound = sub_block_bound(pieces->chunks[i].scale, pieces->chunks[i].offset);
        if (!(bound > F16_MAX * inverse_power(stage.gain))) continue;
        const uint key = pieces->keys[i];
        if (bound < INFINITY && stage.visible_bits[key / 8] >> key % 8 & 1) atomic_max(stage.overflow, as_uint(bound));
    }
}

// A batch takes the registers that the sums and Q leave.
#define STAGING_VECTORS (HAS_SPARE_REGISTERS || (V_IS_K && HAS_TRANSPOSING_LOADS) ? 8 : 4)
#define DIVIDE_UP(a, b) (((a) + (b) - 1) / (b))
#define BATCH_OF(pieces, piece_vectors) CONST_MIN(DIVIDE_UP(pieces, GROUP_SIZE), STAGING_VECTORS / (piece_vectors))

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

// The keys take the order that leaves each lane with the scores of consecutive ones.
INLINE uint column_of(uint key) { return key % 16 / (2 * PART) * PART + key % PART; }

// Where a vector of a key lies in squares that are not transposed.
INLINE uint vector_index(uint key, uint vector, uint row_squares, Type type) {
    const uint tile = key / PART % 2, column = column_of(key);
    return square_offset(key / 16 * row_squares + vector / 2, type) + tile * TILE_VECTORS + 2 * column +
           (vector % 2 ^ has_swapped_halves(column));
}

INLINE uint k_vector_index(uint key, uint vector) { return vector_index(key, vector, K_SQUARES, K_TYPE); }

// A row's four sub-blocks go to the banks of two columns. So on NVIDIA, where SLM limits prompts, the next four lanes
// take the key two columns on.
INLINE uint spread_key(uint row) { return PART == 2 ? (row & ~5u) + row % 2 * 4 + row / 4 % 2 : row; }

// A batch of pieces that are one chunk each, of the `row_chunks` from `first_chunk` on.
INLINE void load_chunks(private Pieces *pieces, Stage stage, uint round, uint batch, uint rank, uint first_chunk,
                        uint row_chunks, Type type) {
    FOR_EACH(i, batch) {
        const uint2 at = piece_at(round, batch, i, rank * SUB_GROUP + lane_in(stage), STAGE_KEYS, row_chunks);
        pieces->keys[i] = !IS_FLOAT(type) && row_chunks == 4 ? spread_key(at.x) : at.x;
        pieces->places[i] = first_chunk + at.y;
        pieces->chunks[i] = load_chunk(stage_row(stage, pieces->keys[i]), pieces->places[i], type);
    }
}

INLINE void store_chunks(local uint4 *squares, private const Pieces *pieces, Stage stage, uint batch, uint row_squares,
                         Type type) {
    FOR_EACH(i, batch) {
        const uint key = pieces->keys[i];
        local uint4 *own = squares + vector_index(key, pieces->places[i] * CHUNK_VECTORS(type), row_squares, type);
        const int to_odd = has_swapped_halves(column_of(key)) ? -1 : 1;
        FOR_EACH(n, CHUNK_VECTORS(type))
            (own + (n % 2 ? to_odd : 0))[square_offset(n / 2, type)] =
                vector_of(pieces->chunks[i], n, type, stage.gain);
    }
}

#endif
