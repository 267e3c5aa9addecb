// How GATED_DELTA_NET in prefill cuts its tokens into chunks.
#ifndef CHUNKS_H
#define CHUNKS_H
#include "common/vec4.h"
#include "recurrent/states.h"

CONSTANT(uint, KEY_SIZE);

// The first `n_packed_tokens` fill their chunks, except perhaps the last. Each later token has a chunk to itself, since
// the state before it is a snapshot.
#define CHUNKS GROUP(Chunks, chunks, uint n_chunks, uint n_packed_tokens)

typedef struct {
    uint first, last;
} Tokens;

INLINE Tokens tokens_of(uint chunk, uint chunk_tokens, uint n_packed_tokens) {
    const uint n_packed_chunks = (n_packed_tokens + chunk_tokens - 1) / chunk_tokens;
    const uint first = chunk < n_packed_chunks ? chunk * chunk_tokens : n_packed_tokens + chunk - n_packed_chunks;
    return (Tokens){first, max(first, min(first + chunk_tokens, n_packed_tokens) - 1)};
}

// A short chunk repeats its last token, with coefficients that leave the state as it is.
INLINE uint token_in(Tokens tokens, uint index) { return min(tokens.first + index, tokens.last); }

#endif
