// How the tiled kernels bring a stage of K and V to SLM.
#ifndef TILE_STAGING_H
#define TILE_STAGING_H
#include "attention/tile_pieces.h"
#if HAS_TRANSPOSING_LOADS
#include "attention/tile_v_like_k.h"
#else
#include "attention/tile_v_transposed.h"
#endif

// A piece of K is a chunk.
#define HAS_K_PIECES (!K_2D_LOADS && CHUNKS_IN(K_HEAD_SIZE, K_TYPE) > K_FIRST_CHUNK)
// Never zero, since even code that does not run divides by it.
#define K_ROW_CHUNKS (HAS_K_PIECES ? CHUNKS_IN(K_HEAD_SIZE, K_TYPE) - K_FIRST_CHUNK : 1)
#define K_PIECES (HAS_K_PIECES ? STAGE_KEYS * K_ROW_CHUNKS : 0)
#define K_BATCH BATCH_OF(STAGE_KEYS *K_ROW_CHUNKS, CHUNK_VECTORS(K_TYPE))
#define K_ROUNDS DIVIDE_UP(K_PIECES, K_BATCH *GROUP_SIZE)
#define V_ROUNDS DIVIDE_UP(V_PIECES, V_BATCH *GROUP_SIZE)

// The slices may reach beyond the head. No stage writes there.
INLINE void clear_k_padding(local uint4 *squares) {
    const uint padding = 2 * K_SQUARES - K_HEAD_SIZE / 8;
    NO_UNROLL for (uint key = LOCAL_ID; key < STAGE_KEYS; key += GROUP_SIZE) FOR_EACH(i, padding)
        squares[k_vector_index(key, K_HEAD_SIZE / 8 + i)] = 0;
}

// A hidden key has a weight of zero, but zero times infinity is NaN. So a value that is not finite becomes zero, and
// its key's entry of `spoiled_in` becomes the stage's start, as does the entry after the keys'. That makes the score
// NaN for the queries that see the key.
INLINE void remove_infinities(local uint4 *squares, local uint *spoiled_in, Stage v) {
    const uint n_vectors = STAGE_KEYS * V_HEAD_SIZE / 8;
    NO_UNROLL for (uint i = v.sub_group * SUB_GROUP + lane_in(v); i < n_vectors; i += GROUP_SIZE) {
        local uint4 *vector = squares + v_vector_index(i);
        // Only an exponent of all ones carries into the sign.
        const uint4 carries = (*vector & 0x7c007c00u) + 0x04000400u;
        if (!((carries.x | carries.y | carries.z | carries.w) & 0x80008000u)) continue;
        NO_UNROLL for (uint n = 0; n < 8; n++) {
            local ushort *value = (local ushort *)vector + n;
            if ((*value & 0x7c00) != 0x7c00) continue;
            *value = 0;
            spoiled_in[v_key_of(i, n)] = spoiled_in[STAGE_KEYS] = v.start;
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

// A report of overflows branches. After V's stores, it lets NVIDIA's compiler mix the unpacking of K and V.
#define REPORTS_K_LAST (HAS_TRANSPOSING_LOADS && HAS_SPARE_REGISTERS)

// Waits until the group has finished with the stage before, and replaces it. It also prefetches the stage that starts
// at `next`, if there is one. Where the registers allow, all those reads are under way while it waits.
INLINE void stage_keys(local uint4 *k_squares, local uint4 *v_squares, Stage k, Stage v, bool has_next, uint next) {
    const uint rounds = K_ROUNDS > V_ROUNDS ? K_ROUNDS : V_ROUNDS;
    if (!HAS_SPARE_REGISTERS) barrier(CLK_LOCAL_MEM_FENCE);
    NO_UNROLL for (uint round = 0; round < rounds; round++) {
        const bool has_k = has_pieces(round, K_BATCH, k.sub_group, K_PIECES);
        const bool has_v = has_pieces(round, V_BATCH, rank_from_last(v), V_PIECES);
        Pieces k_pieces, v_pieces;
        if (has_k) load_chunks(&k_pieces, k, round, K_BATCH, k.sub_group, K_FIRST_CHUNK, K_ROW_CHUNKS, K_TYPE);
        if (HAS_SPARE_REGISTERS && has_v) load_v(&v_pieces, v, round);
        if (HAS_SPARE_REGISTERS && round == 0) {
            if (has_next) prefetch_stages(k, v, next);
            barrier(CLK_LOCAL_MEM_FENCE);
        }
        if (has_k) store_chunks(k_squares, &k_pieces, k, K_BATCH, K_SQUARES, K_TYPE);
        if (!REPORTS_K_LAST && has_k) report_overflows(k, &k_pieces, K_BATCH, K_TYPE);
        if (!HAS_SPARE_REGISTERS && has_v) load_v(&v_pieces, v, round);
        if (has_v) store_v(v_squares, k_squares, &v_pieces, v);
        if (REPORTS_K_LAST && has_k) report_overflows(k, &k_pieces, K_BATCH, K_TYPE);
        if (has_v) report_overflows(v, &v_pieces, V_BATCH, V_TYPE);
    }
    if (!HAS_SPARE_REGISTERS && has_next) prefetch_stages(k, v, next);
}

#endif
