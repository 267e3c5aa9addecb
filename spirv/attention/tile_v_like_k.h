// V in SLM for a binding with transposing loads. It is staged like K, and not at all where it is the start of K's rows.
#ifndef TILE_V_LIKE_K_H
#define TILE_V_LIKE_K_H
#include "attention/tile_pieces.h"

#define K_FIRST_CHUNK 0
#define V_ROW_CHUNKS CHUNKS_IN(V_HEAD_SIZE, V_TYPE)
#define V_PIECES (V_IS_K ? 0 : STAGE_KEYS * V_ROW_CHUNKS)
#define V_BATCH BATCH_OF(STAGE_KEYS *V_ROW_CHUNKS, CHUNK_VECTORS(V_TYPE))
#define V_ROW_SQUARES (V_IS_K ? K_SQUARES : V_SQUARES)

INLINE void load_v(private Pieces *pieces, Stage v, uint round) {
    load_chunks(pieces, v, round, V_BATCH, rank_from_last(v), 0, V_ROW_CHUNKS, V_TYPE);
}

INLINE void store_v(local uint4 *squares, local uint4 *k_squares, private const Pieces *pieces, Stage v) {
    store_chunks(squares, pieces, v, V_BATCH, V_SQUARES, V_TYPE);
}

// The `i`th of a stage's vectors of V, in any order that has each once, and the key of its value `n`.
INLINE uint v_vector_index(uint i) { return vector_index(i % STAGE_KEYS, i / STAGE_KEYS, V_ROW_SQUARES, V_TYPE); }
INLINE uint v_key_of(uint i, uint n) { return i % STAGE_KEYS; }

INLINE void multiply_add_v_square(Fragment weights, local const uint4 *square, private Sums *sums) {
    multiply_add_two_tiles_transposed(weights, square, sums);
}

#endif
