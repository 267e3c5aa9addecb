// Follows each format in `caches.h`: keeps what a cache needs of it, and makes room for the next.
enum {
    IN_FORMAT(CACHE_FORMAT, block_values) = BLOCK_VALUES,
    IN_FORMAT(CACHE_FORMAT, block_bytes) = BLOCK_BYTES,
};

INLINE SubBlock IN_FORMAT(CACHE_FORMAT, unit)(ConstBytes row, uint index) {
    return unpack(later_block(first_block(row, 0, 0, false), index / SUB_BLOCKS), index % SUB_BLOCKS);
}

#undef CACHE_FORMAT
#undef BLOCK_VALUES
#undef BLOCK_BYTES
#undef SCALE_PER_HALF
#undef HAS_OFFSET
#undef FIELDS
