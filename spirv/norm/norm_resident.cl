// A norm of rows that fit in a group's registers, with more before or after it than an epilogue:
// - Its source may be computed by a chain, from operands and from another norm. That is how one block of a model ends
//   and the next begins: norm, weights, residual, norm.
// - Its result may be multiplied by two matrices of a few float rows, such as an MoE router and a shared expert's gate.
// - Its result may be converted for the matrix units.
//
// The grid is (the rows, the groups that share a row). Each group computes its whole row, and writes one chunk of
// it; the last group also writes those that are left. With routers, a row has a group for each of their rows.
// Everything is F32, in vectors of four.
#include "common/reduce.h"
#include "common/vec4.h"
#include "elementwise/chain.h"
#include "matmul/src1_f16.h"
#include "norm/kinds.h"
#include "quant/q8_1.h"

CONSTANT(NormKind, KIND);
CONSTANT(uint, ITEM_VECTORS);
CONSTANT(Bool, HAS_SRC);
// Whether `src` is normalized before it goes into the prologue.
CONSTANT(Bool, HAS_EARLIER_NORM);
CONSTANT(NormKind, EARLIER_KIND);
CONSTANT(Bool, HAS_ROUTERS);
CONSTANT(Type, ROUTER_TYPE);
// Unless the lanes are 0, the result is also stored as the src1 of the matrix units. See `Src1Layout`.
CONSTANT(uint, MATRIX_LANES);
CONSTANT(uint, LANE_VALUES);
CONSTANT(Bool, SRC1_IS_BF16);

EXPORT(MAX_ITEM_VECTORS, 8);
// With more vectors, an item has no registers to keep the chains' operands from the start.
#define KEEPS_OPERANDS (ITEM_VECTORS <= 2)

// A router's epilogue follows these, and its coordinates are (its row, the norm's row).
enum { CHAIN_OF_PROLOGUE, CHAIN_OF_EPILOGUE, CHAIN_OF_FIRST_ROUTER };

// Contiguous. A router that is absent has no rows.
#define ROUTER(name) \
    GROUP(NormRouter, name, NULLABLE ConstBytes restrict name##_weights, NULLABLE global float *name##_dst, \
          uint name##_n_rows)

INLINE uint own_vector(uint index) { return index * GROUP_SIZE + LOCAL_ID; }

// Past the end of the row, its last vector is repeated.
INLINE uint4 coordinates(uint4 row, uint index, uint n_vectors) {
    return (uint4)(4 * min(own_vector(index), n_vectors - 1), row.yzw);
}

typedef struct {
    float mean, scale;
} Statistics;

INLINE Statistics statistics_of(const float4 *values, uint n_vectors, uint kind, float eps, local float *slots) {
    float mean = 0, squares = 0;
    if (kind == NORM_KIND_LAYER) {
        FOR_EACH(i, ITEM_VECTORS) mean = add_dot4(own_vector(i) < n_vectors ? values[i] : 0, 1, mean);
        mean = group_sum(mean, slots + REDUCTION_SLOTS) / (4 * n_vectors);
    }
    FOR_EACH(i, ITEM_VECTORS) {
        const float4 centered = own_vector(i) < n_vectors ? values[i] - mean : 0;
        squares = add_dot4(centered, centered, squares);
    }
    return (Statistics){mean, norm_scale(kind, group_sum(squares, slots), 4 * n_vectors, eps)};
}

KERNEL norm_resident(OPTIONAL_INPLACE_SRC(src),
                     GROUP(OptionalStrided, middle, NULLABLE Bytes middle, Strides middle_strides), // the prologue's
                     DST(dst), Q8_1_OUTPUT,
                     Extent rows,    // (1, dst's other three sizes)
                     uint n_vectors, // in a row
                     GROUP(Src1F16, src1, NULLABLE global uint2 *src1, NULLABLE global float *src1_scales),
                     float earlier_eps, float eps, ROUTER(first_router), ROUTER(second_router), CHAINS) {
    DECLARE_CHAINS;
    local float earlier_slots[2 * REDUCTION_SLOTS], slots[2 * REDUCTION_SLOTS], logit_slots[REDUCTION_SLOTS];
    local float gain_slots[REDUCTION_SLOTS];

    const uint row_index = get_group_id(0), group = get_group_id(1), n_groups = get_num_groups(1);
    const uint4 row = unravel(row_index, rows);
    const bool is_second_router = group >= first_router_n_rows;
    const uint router_row = is_second_router ? group - first_router_n_rows : group;
    const ConstBytes router = (is_second_router ? second_router_weights : first_router_weights) +
                              router_row * 4 * n_vectors * type_size(ROUTER_TYPE);
    const uint router_chain = CHAIN_OF_FIRST_ROUTER + is_second_router;

    // All that will be read is asked for now, so that the steps below do not each wait for DRAM.
    float4 values[MAX_ITEM_VECTORS];
    Loaded for_prologue[MAX_ITEM_VECTORS], for_epilogue[MAX_ITEM_VECTORS];
    FOR_EACH(i, ITEM_VECTORS) {
        const uint4 at = coordinates(row, i, n_vectors);
        values[i] = HAS_SRC ? load_vector(src + element_offset(at, src_strides), TYPE_F32, true) : 0;
        if (KEEPS_OPERANDS) {
            load_operands(for_prologue + i, chains, CHAIN_OF_PROLOGUE, at, true);
            load_operands(for_epilogue + i, chains, CHAIN_OF_EPILOGUE, at, true);
        } else {
            if (HAS_EARLIER_NORM) prefetch_operands(chains, CHAIN_OF_PROLOGUE, at);
            prefetch_operands(chains, CHAIN_OF_EPILOGUE, at);
        }
        if (HAS_ROUTERS) prefetch_line(router + at.x * type_size(ROUTER_TYPE));
    }
    Loaded for_logit;
    if (HAS_ROUTERS) load_operands(&for_logit, chains, router_chain, (uint4)(router_row, row_index, 0, 0), false);

    Statistics earlier = {0, 1};
    if (HAS_EARLIER_NORM) earlier = statistics_of(values, n_vectors, EARLIER_KIND, earlier_eps, earlier_slots);
    FOR_EACH(i, ITEM_VECTORS) {
        const float4 input = HAS_EARLIER_NORM ? (values[i] - earlier.mean) * earlier.scale : values[i];
        const uint4 at = coordinates(row, i, n_vectors);
        if (!KEEPS_OPERANDS) load_operands(for_prologue + i, chains, CHAIN_OF_PROLOGUE, at, true);
        values[i] = run_chain4(chains, CHAIN_OF_PROLOGUE, for_prologue + i, input, 0, true);
    }
    const Statistics own = statistics_of(values, n_vectors, KIND, eps, slots);

    // A load that followed a store would have to wait for it, so all results are computed before any is stored.
    float4 results[MAX_ITEM_VECTORS];
    float logit = 0;
    FOR_EACH(i, ITEM_VECTORS) {
        const uint4 at = coordinates(row, i, n_vectors);
        const float4 normalized = (values[i] - own.mean) * own.scale;
        if (!KEEPS_OPERANDS) load_operands(for_epilogue + i, chains, CHAIN_OF_EPILOGUE, at, true);
        results[i] = run_chain4(chains, CHAIN_OF_EPILOGUE, for_epilogue + i, normalized, 0, true);
        if (HAS_ROUTERS) {
            const float4 weights = load_vector(router + at.x * type_size(ROUTER_TYPE), ROUTER_TYPE, true);
            logit = own_vector(i) < n_vectors ? add_dot4(results[i], weights, logit) : logit;
        }
    }
    float gain = 1;
    if (MATRIX_LANES && !SRC1_IS_BF16) {
        float4 maxima = 0;
        FOR_EACH(i, ITEM_VECTORS) maxima = fmax(maxima, own_vector(i) < n_vectors ? fabs(results[i]) : 0);
        gain = f16_gain(group_max(max4(maxima), gain_slots));
    }
    if (MATRIX_LANES && group == 0 && LOCAL_ID == 0) src1_scales[row_index] = inverse_power(gain);
    const Src1Layout layout = {SRC1_IS_BF16 ? TYPE_BF16 : TYPE_F16, MATRIX_LANES, LANE_VALUES, get_num_groups(0)};

    FOR_EACH(i, ITEM_VECTORS) {
        if (min(i, n_groups - 1) != group) continue;
        const uint4 at = coordinates(row, i, n_vectors);
        const bool is_inside = own_vector(i) < n_vectors;
        if (is_inside && middle) store_vector(middle + element_offset(at, middle_strides), TYPE_F32, true, values[i]);
        if (is_inside) store_vector(dst + element_offset(at, dst_strides), TYPE_F32, true, results[i]);
        if (dst_q8_1) store_q8_1(DST_Q8_1, ((ulong)row_index * n_vectors + own_vector(i)) / 8, results[i], is_inside);
        if (MATRIX_LANES && 4 * own_vector(i) < padded_length(4 * n_vectors))
            store_src1(src1, layout, row_index, 4 * own_vector(i), is_inside ? results[i] * gain : 0);
    }

    if (!HAS_ROUTERS) return;
    logit = group_sum(logit, logit_slots);
    if (LOCAL_ID == 0) {
        global float *logits = is_second_router ? second_router_dst + row_index * second_router_n_rows
                                                : first_router_dst + row_index * first_router_n_rows;
        logits[router_row] = run_chain(chains, router_chain, &for_logit, logit);
    }
}
