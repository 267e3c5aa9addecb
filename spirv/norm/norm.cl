// RMS_NORM, NORM, L2_NORM and GROUP_NORM, for rows of any length.
//
// The grid is (the rows, the groups that share a row). Each group reads its whole row to find the scale. The groups of
// a row then take turns at writing its chunks, of GROUP_SIZE vectors each.
#include "common/reduce.h"
#include "elementwise/chain.h"
#include "norm/kinds.h"
#include "quant/q8_1.h"

CONSTANT(NormKind, KIND);
CONSTANT(Type, SRC_TYPE);
CONSTANT(Type, DST_TYPE);
// Whether a vector is four elements, or one.
CONSTANT(Bool, VECTORIZED);
// For GROUP_NORM, a row is several channels, and the epilogue's coordinates are (pixel, channel in the group, group,
// image).
CONSTANT(Bool, HAS_CHANNELS);

// The vectors that an item loads before it uses any, so that it waits for memory once.
#define LOADS_IN_FLIGHT 4

// A vector of the row, less the mean. Zero past the end of the row.
INLINE float4 load_centered(ConstBytes row, ulong stride, uint vector, uint n_vectors, float mean) {
    const float4 values = load_vector(row + min(vector, n_vectors - 1) * stride, SRC_TYPE, VECTORIZED) - mean;
    return vector >= n_vectors ? 0 : VECTORIZED ? values : (float4)(values.x, 0, 0, 0);
}

INLINE uint4 epilogue_coordinates(uint4 row, uint vector, uint n_vectors, Extent channels) {
    const uint element = min(vector, n_vectors - 1) * (VECTORIZED ? 4 : 1);
    return HAS_CHANNELS ? (uint4)(unravel(element, channels).xy, row.yz) : (uint4)(element, row.yzw);
}

KERNEL norm(INPLACE_SRC(src0), DST(dst),
            Extent rows,    // (1, src0's other three sizes)
            uint n_vectors, // in a row
            float eps,
            Q8_1_OUTPUT,     // only if VECTORIZED
            Extent channels, // (pixels, channels in a group, 1, 1)
            CHAINS) {
    DECLARE_CHAINS;
    local float mean_slots[REDUCTION_SLOTS], square_slots[REDUCTION_SLOTS];

    const uint4 at = unravel(get_group_id(0), rows);
    src0 += row_offset(at, src0_strides);
    dst += row_offset(at, dst_strides);
    const float row_length = VECTORIZED ? 4 * n_vectors : n_vectors;

    // These loads are under way while the row is summed.
    uint chunk_start = (uint)get_group_id(1) * GROUP_SIZE;
    Loaded loaded;
    load_operands(&loaded, chains, 0, epilogue_coordinates(at, chunk_start + LOCAL_ID, n_vectors, channels),
                  VECTORIZED);

    float mean = 0;
    if (KIND == NORM_KIND_LAYER) {
        NO_UNROLL for (uint first = LOCAL_ID; first < n_vectors; first += LOADS_IN_FLIGHT * GROUP_SIZE) {
            FOR_EACH(i, LOADS_IN_FLIGHT)
                mean = add_dot4(load_centered(src0, src0_strides.x, first + i * GROUP_SIZE, n_vectors, 0), 1, mean);
        }
        mean = group_sum(mean, mean_slots) / row_length;
    }

    float squares = 0;
    NO_UNROLL for (uint first = LOCAL_ID; first < n_vectors; first += LOADS_IN_FLIGHT * GROUP_SIZE) {
        FOR_EACH(i, LOADS_IN_FLIGHT) {
            const float4 values = load_centered(src0, src0_strides.x, first + i * GROUP_SIZE, n_vectors, mean);
            squares = add_dot4(values, values, squares);
        }
    }
    const float scale = norm_scale(KIND, group_sum(squares, square_slots), row_length, eps);

    NO_UNROLL while (true) {
        const uint vector = chunk_start + LOCAL_ID;
        const float4 normalized = load_centered(src0, src0_strides.x, vector, n_vectors, mean) * scale;
        const float4 values = run_chain4(chains, 0, &loaded, normalized, 0, VECTORIZED);
        if (vector < n_vectors) store_vector(dst + vector * dst_strides.x, DST_TYPE, VECTORIZED, values);
        if (VECTORIZED && dst_q8_1)
            store_q8_1(DST_Q8_1, (get_group_id(0) * n_vectors + vector) / 8, values, vector < n_vectors);

        chunk_start += (uint)get_num_groups(1) * GROUP_SIZE;
        if (chunk_start >= n_vectors) break;
        const uint4 next = epilogue_coordinates(at, chunk_start + LOCAL_ID, n_vectors, channels);
        load_operands(&loaded, chains, 0, next, VECTORIZED);
    }
}
