// Moves DEPTH aligned bytes, whatever they mean.
#ifndef PIECE_H
#define PIECE_H
#include "common/tensor.h"

INLINE uint4 load_piece(ConstBytes at) {
    switch (DEPTH) {
    case 1:
        return (uint4)(*at, 0, 0, 0);
    case 2:
        return (uint4)(*(global const ushort *)at, 0, 0, 0);
    case 4:
        return (uint4)(*(global const uint *)at, 0, 0, 0);
    case 8:
        return (uint4)(*(global const uint2 *)at, 0, 0);
    default:
        return *(global const uint4 *)at;
    }
}

INLINE void store_piece(Bytes at, uint4 piece) {
    switch (DEPTH) {
    case 1:
        *at = piece.x;
        break;
    case 2:
        *(global ushort *)at = piece.x;
        break;
    case 4:
        *(global uint *)at = piece.x;
        break;
    case 8:
        *(global uint2 *)at = piece.lo;
        break;
    default:
        *(global uint4 *)at = piece;
    }
}

#endif
