// V in SLM for a binding without transposing loads. It is transposed on its way there, to tiles of 8 values each.
#ifndef TILE_V_TRANSPOSED_H
#define TILE_V_TRANSPOSED_H
#include "attention/tile_pieces.h"

// A piece is two neighbouring keys' chunks of floats, or one key's sub-block. Where V is in K, its pieces serve both,
// and those of K are only the rest of the row, which saves a round. But quantized pieces of both kinds spill unless
// there are registers to spare, so without those V's pieces go on to the row's end.
#define STAGES_K_WITH_V (V_IS_K && !K_2D_LOADS)
#define V_TAKES_WHOLE_ROWS (STAGES_K_WITH_V && !IS_FLOAT(V_TYPE) && !HAS_SPARE_REGISTERS)
#define V_ROW_CHUNKS CHUNKS_IN(V_TAKES_WHOLE_ROWS ? K_HEAD_SIZE : V_HEAD_SIZE, V_TYPE)
#define K_FIRST_CHUNK (V_IS_K ? V_ROW_CHUNKS : 0)
#define V_PIECE_KEYS (IS_FLOAT(V_TYPE) ? 2 : 1)
#define V_PIECES (STAGE_KEYS / V_PIECE_KEYS * V_ROW_CHUNKS)
#define V_BATCH BATCH_OF(V_PIECES, CHUNK_VECTORS(V_TYPE) * V_PIECE_KEYS)
#define V_ROW_SQUARES V_SQUARES

// Where a tile lies in V's squares, for the keys from `16 * row` on.
INLINE uint v_tile_index(uint row, uint tile) {
    return square_offset(row * V_SQUARES + tile / 2, V_TYPE) + tile % 2 * TILE_VECTORS;
}

// The second key's floats go to `high`.
INLINE void load_v(private Pieces *pieces, Stage v, uint round) {
    // This many neighbouring lanes take the same chunk of different keys, so that their stores meet in no bank.
    const uint lanes = IS_FLOAT(V_TYPE) ? 8 : 4, item = rank_from_last(v) * SUB_GROUP + lane_in(v);
    FOR_EACH(i, V_BATCH) {
        const uint2 at = piece_at(round, V_BATCH, i, item, STAGE_KEYS / V_PIECE_KEYS / lanes, lanes * V_ROW_CHUNKS);
        const uint key = (lanes * at.x + at.y % lanes) * V_PIECE_KEYS, place = at.y / lanes;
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

// An item stores the same values of two neighbouring keys, which make whole words: 8 floats of each, or 16 quantized
// values.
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
}

// The `i`th of a stage's vectors of V, in any order that has each once, and the key of its value `n`.
INLINE uint v_vector_index(uint i) {
    const uint row_vectors = V_HEAD_SIZE / 8 * TILE_VECTORS;
    return v_tile_index(i / row_vectors, i % row_vectors / TILE_VECTORS) + i % TILE_VECTORS;
}

INLINE uint v_key_of(uint i, uint n) { return i / (V_HEAD_SIZE / 8 * TILE_VECTORS) * 16 + i % 2 * 8 + n; }

INLINE void multiply_add_v_square(Fragment weights, local const uint4 *square, private Sums *sums) {
    multiply_add_two_tiles(weights, square, sums);
}

#endif
