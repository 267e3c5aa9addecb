// RMS_NORM, NORM, L2_NORM and GROUP_NORM. A MUL by weights and an ADD of a bias may be fused in, and so may the MUL_MAT
// of an MoE router.
//
// The grid is (the rows, the groups that share a row). Each group reads its whole row to find the scale. The groups of
// a row then take turns at writing its chunks, of GROUP_SIZE vectors each.
#include "common/reduce.h"
#include "quant/q8_1.h"

// What becomes 1 in each row: the root mean square, the standard deviation, or the Euclidean length.
typedef enum { NORM_KIND_RMS, NORM_KIND_LAYER, NORM_KIND_L2 } NormKind;

CONSTANT(NormKind, KIND);
// Of `src0` and `dst`.
CONSTANT(Type, DATA_TYPE);
// Whether a vector is four elements, or one.
CONSTANT(Bool, VECTORIZED);
// A row has a group for each expert, which also computes that expert's logit. Only for a vectorized RMS norm without a
// bias.
CONSTANT(Bool, HAS_ROUTER);

// The vectors that an item loads before it uses any, so that it waits for memory once.
#define LOADS_IN_FLIGHT 4

// A vector of the row, less the mean. Zero past the end of the row.
INLINE float4 load_centered(ConstBytes row, ulong stride, uint vector, uint n_vectors, float mean) {
    const float4 values = load_vector(row + min(vector, n_vectors - 1) * stride, DATA_TYPE, VECTORIZED) - mean;
    return vector >= n_vectors ? 0 : VECTORIZED ? values : (float4)(values.x, 0, 0, 0);
}

// A vector of the weights or the bias, or `neutral` if the norm has none.
INLINE float4 load_optional(global const float *row, uint vector, uint n_vectors, float4 neutral) {
    if (!row) return neutral;
    return load_vector((ConstBytes)(row + min(vector, n_vectors - 1) * (VECTORIZED ? 4 : 1)), TYPE_F32, VECTORIZED);
}

KERNEL norm(INPLACE_SRC(src0), DST(dst),
            Extent rows,    // (1, src0's other three sizes)
            uint n_vectors, // in a row
            float eps,
            NULLABLE global const float *restrict weights, // one row that applies to all
            NULLABLE global const float *restrict bias,    // the same
            NULLABLE global BlockQ8_1 *dst_q8_1,           // gets the result too, for a matmul; only if VECTORIZED
            NULLABLE global const float4 *restrict router_weights, // a row for each expert
            NULLABLE global const float *restrict router_bias,     // a value for each expert
            NULLABLE global float *router_logits) {
    local float mean_slots[REDUCTION_SLOTS], square_slots[REDUCTION_SLOTS], logit_slots[REDUCTION_SLOTS];

    const uint4 at = unravel(get_group_id(0), rows);
    src0 += row_offset(at, src0_strides);
    dst += row_offset(at, dst_strides);
    const float row_length = VECTORIZED ? 4 * n_vectors : n_vectors;
    const uint group_in_row = get_group_id(1), expert = group_in_row;

    // These loads are under way while the row is summed.
    uint chunk_start = group_in_row * GROUP_SIZE;
    float4 own_weights = load_optional(weights, chunk_start + LOCAL_ID, n_vectors, 1);
    float4 own_bias = load_optional(bias, chunk_start + LOCAL_ID, n_vectors, 0);

    float mean = 0;
    if (KIND == NORM_KIND_LAYER) {
        NO_UNROLL for (uint first = LOCAL_ID; first < n_vectors; first += LOADS_IN_FLIGHT * GROUP_SIZE) {
            FOR_EACH(i, LOADS_IN_FLIGHT)
                mean = add_dot4(load_centered(src0, src0_strides.x, first + i * GROUP_SIZE, n_vectors, 0), 1, mean);
        }
        mean = group_sum(mean, mean_slots) / row_length;
    }

    // The logit is linear in the scale, so it can be summed before the scale is known.
    float squares = 0, logit = 0;
    NO_UNROLL for (uint first = LOCAL_ID; first < n_vectors; first += LOADS_IN_FLIGHT * GROUP_SIZE) {
        FOR_EACH(i, LOADS_IN_FLIGHT) {
            const uint vector = first + i * GROUP_SIZE;
            const float4 values = load_centered(src0, src0_strides.x, vector, n_vectors, mean);
            squares = add_dot4(values, values, squares);
            if (HAS_ROUTER) {
                const float4 factors = load_optional(weights, vector, n_vectors, 1) *
                                       router_weights[expert * n_vectors + min(vector, n_vectors - 1)];
                logit = add_dot4(values, vector < n_vectors ? factors : 0, logit);
            }
        }
    }
    squares = group_sum(squares, square_slots);
    const float scale = KIND == NORM_KIND_L2 ? 1 / fmax(sqrt(squares), eps) : rsqrt(squares / row_length + eps);

    if (HAS_ROUTER) {
        logit = group_sum(logit, logit_slots) * scale;
        if (LOCAL_ID == 0) {
            const size_t n_experts = get_num_groups(1);
            router_logits[get_group_id(0) * n_experts + expert] = logit + (router_bias ? router_bias[expert] : 0);
        }
        // There may be more experts than chunks.
        if (chunk_start >= n_vectors) return;
    }

    NO_UNROLL while (true) {
        const uint vector = chunk_start + LOCAL_ID;
        const float4 values =
            load_centered(src0, src0_strides.x, vector, n_vectors, mean) * scale * own_weights + own_bias;
        if (vector < n_vectors) store_vector(dst + vector * dst_strides.x, DATA_TYPE, VECTORIZED, values);
        if (VECTORIZED && dst_q8_1)
            store_q8_1(dst_q8_1 + (get_group_id(0) * n_vectors + vector) / 8, values, vector < n_vectors);

        chunk_start += (uint)get_num_groups(1) * GROUP_SIZE;
        if (chunk_start >= n_vectors) break;
        own_weights = load_optional(weights, chunk_start + LOCAL_ID, n_vectors, 1);
        own_bias = load_optional(bias, chunk_start + LOCAL_ID, n_vectors, 0);
    }
}
