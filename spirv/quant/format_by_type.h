// The functions of any_format.h, so that code which takes a type also serves a module that is built for one format.
#ifndef FORMAT_BY_TYPE_H
#define FORMAT_BY_TYPE_H
#include "quant/format.h"

#ifdef USES_FORMAT
#include "quant/any_format.h"
#else
// Such a module needs no type.
#define OWN_FORMAT 0

INLINE GridTable grid_of(Type type) { return GRID_TABLE; }

#ifdef FORMAT
INLINE Format format_of(Type type) { return FORMAT_OF(FORMAT); }

INLINE SubBlock unpack_in_row(Type type, Block row, uint block, uint sub_block) {
    return unpack(nth_block(row, block), sub_block);
}
#endif
#endif

#endif
