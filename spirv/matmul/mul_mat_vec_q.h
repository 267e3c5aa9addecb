// What the decode kernels for quantized weights share. They multiply with integer dot products, by src1 in Q8_1.
//
// A group of up to 512 items has ROWS rows of weights, and an item one slice of one row's blocks.
// - Reordered weights: neighbouring lanes have neighbouring rows, so their loads are contiguous, and they all want the
//   same block of src1. The slices' sums meet in SLM.
// - Plain weights: neighbouring lanes have neighbouring blocks of one row, and shuffles add their sums.
// Then each of the first items finishes four rows of one column.
#ifndef MUL_MAT_VEC_Q_H
#define MUL_MAT_VEC_Q_H
#include "matmul/mul_mat.h"
#include "matmul/row_slice.h"

CONSTANT(Bool, REORDERED);
CONSTANT(uint, COLUMNS);
TUNED_CONSTANT(uint, ROWS);
// The sub-blocks that an item loads before it uses any.
TUNED_CONSTANT(uint, LOADS);
// Whether to multiply in floats rather than with `dp4a`.
TUNED_CONSTANT(Bool, FLOAT_DOT);

#define SLICES (GROUP_SIZE / ROWS)
#define LANES (SUB_GROUP_OVERRIDE ? SUB_GROUP_OVERRIDE : SUB_GROUP)

// The length of the `local float4` array in which the sums meet. Where they do not all fit, the columns take passes.
#define SLM_VECTORS 512
#define PASS_COLUMNS CONST_MIN(COLUMNS, 4 * SLM_VECTORS / GROUP_SIZE)
#define PASSES ((COLUMNS + PASS_COLUMNS - 1) / PASS_COLUMNS)

// This item's row among the group's.
INLINE uint own_row(void) { return REORDERED ? LOCAL_ID % ROWS : LOCAL_ID / SLICES; }

INLINE uint own_slice(void) {
    if (!REORDERED) return LOCAL_ID % SLICES;
    // Where a whole sub-group has one slice, the compiler must see that, or each lane would load src1 for itself.
    return ROWS < LANES ? LOCAL_ID / ROWS : sub_group_id() * LANES / ROWS;
}

// Sets `sums` to the dot products of slice number `slice` of `n_slices` with each column of src1.
INLINE void dot_slice(float *sums, Block row, uint slice, uint n_slices, uint k, ConstBytes src1, bool is_q6_k) {
    const Slicing slicing = {
        .is_q6_k = is_q6_k, .n_columns = COLUMNS, .n_slices = n_slices, .unroll = LOADS, .float_dot = FLOAT_DOT};
    FOR_EACH(column, COLUMNS) sums[column] = 0;
    add_slice(slicing, sums, row, slice, k, (global const BlockQ8_1 *)src1);
}

// Puts the sums of one pass's columns into SLM. Every item must take part.
INLINE void share_sums(local float4 *slm, const float *sums, uint pass) {
    if (pass) barrier(CLK_LOCAL_MEM_FENCE);
    FOR_EACH(c, CONST_MIN(PASS_COLUMNS, COLUMNS - pass * PASS_COLUMNS)) {
        float sum = sums[pass * PASS_COLUMNS + c];
        local float *column_sums = (local float *)slm + c * GROUP_SIZE;
        if (REORDERED) {
            column_sums[LOCAL_ID] = sum;
        } else {
            UNROLL for (uint mask = 1; mask < SLICES; mask *= 2) sum += shuffle_xor(sum, mask);
            if (own_slice() == 0) column_sums[own_row()] = sum;
        }
    }
    barrier(CLK_LOCAL_MEM_FENCE);
}

// The four rows of one column that an item finishes.
typedef struct {
    uint row; // among the group's
    uint column;
    bool is_wanted; // other items only take part in their sub-group's shuffles
    local const float4 *slice_sums;
} Finish;

// `dst_rows` is how many rows of dst the group has.
INLINE bool sub_group_finishes(uint dst_rows) { return LOCAL_ID - LOCAL_ID % LANES < PASS_COLUMNS * (dst_rows / 4); }

INLINE Finish own_finish(local const float4 *slm, uint pass, uint dst_rows) {
    const uint vectors = dst_rows / 4, c = min(LOCAL_ID / vectors, PASS_COLUMNS - 1), column = pass * PASS_COLUMNS + c;
    return (Finish){.row = LOCAL_ID % vectors * 4,
                    .column = column,
                    .is_wanted = LOCAL_ID < PASS_COLUMNS * vectors && column < COLUMNS,
                    .slice_sums = slm + c * GROUP_SIZE / 4 + LOCAL_ID % vectors};
}

INLINE float4 sum_of_slices(local const float4 *slice_sums) {
    float4 sum = 0;
    FOR_EACH(slice, REORDERED ? SLICES : 1) sum += slice_sums[slice * ROWS / 4];
    return sum;
}

// The group's part of a matrix of dst.
typedef struct {
    global float *dst;
    uint dst_stride;
    global const float *bias;
    uint bias_stride;
    uint first_row, n_rows, first_column;
} Output;

// Adds up the slices and the bias, and writes dst. Every item must take part.
INLINE void reduce_and_store(local float4 *slm, const float *sums, Output output) {
    FOR_EACH(pass, PASSES) {
        share_sums(slm, sums, pass);
        if (!sub_group_finishes(ROWS)) continue;

        const Finish own = own_finish(slm, pass, ROWS);
        const uint row = output.first_row + own.row, column = output.first_column + own.column;
        const uint count = own.is_wanted ? sub_sat(output.n_rows, row) : 0;
        const float4 total = sum_of_slices(own.slice_sums);
        float values[4] = {total.x, total.y, total.z, total.w};
        // The bias may be dst, so a load of it that followed a store would have to wait for that.
        FOR_EACH(r, 4)
            if (r < count) values[r] += bias_at(output.bias, output.bias_stride, row + r, column);
        FOR_EACH(r, 4)
            if (r < count) output.dst[(ulong)column * output.dst_stride + row + r] = values[r];
    }
}

#endif
