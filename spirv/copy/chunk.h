// Loads and stores a chunk: 1, 2, 4, 8 or 16 aligned bytes, whatever they mean. They fill a `uint4` from its start.
#ifndef CHUNK_H
#define CHUNK_H
#include "common/tensor.h"

EXPORT(MAX_CHUNK_BYTES, 16);

INLINE uint4 load_chunk(ConstBytes at, uint bytes) {
    switch (bytes) {
    case 1: return (uint4)(*at, 0, 0, 0);
    case 2: return (uint4)(*(global const ushort *)at, 0, 0, 0);
    case 4: return (uint4)(*(global const uint *)at, 0, 0, 0);
    case 8: return (uint4)(*(global const uint2 *)at, 0, 0);
    default: return *(global const uint4 *)at;
    }
}

INLINE void store_chunk(Bytes at, uint bytes, uint4 chunk) {
    switch (bytes) {
    case 1: *at = chunk.x; break;
    case 2: *(global ushort *)at = chunk.x; break;
    case 4: *(global uint *)at = chunk.x; break;
    case 8: *(global uint2 *)at = chunk.lo; break;
    default: *(global uint4 *)at = chunk;
    }
}

#endif
