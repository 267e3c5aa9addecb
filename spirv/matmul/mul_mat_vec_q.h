// What the decode kernels for quantized weights share. They multiply with integer dot products, by src1 in Q8_1.
//
// A group of up to 512 items has ROWS rows of weights, and an item one slice of one row's blocks.
// - Reordered weights, and all with XMX: neighbouring lanes have neighbouring rows, and want the same block of src1.
//   If the weights are reordered, their loads are contiguous. The slices' sums meet in SLM.
// - Other weights: neighbouring lanes have neighbouring blocks of one row, and shuffles add their sums.
// Then each of the first items finishes one row of one column.
#ifndef MUL_MAT_VEC_Q_H
#define MUL_MAT_VEC_Q_H
#include "matmul/mul_mat.h"
#include "matmul/row_slice.h"

CONSTANT(Bool, REORDERED);
CONSTANT(uint, COLUMNS);
TUNED_CONSTANT(uint, ROWS);
// The sub-blocks that an item loads before it uses any.
TUNED_CONSTANT(uint, LOADS);
#ifdef IN_INTEGER_XMX
USES_MATRIX_UNITS;
#define FLOAT_DOT false
#else
// Whether to multiply in floats rather than with `dp4a`.
TUNED_CONSTANT(Bool, FLOAT_DOT);
#endif

// With XMX, COLUMNS is 8 or this, and a launch may have fewer.
EXPORT(MAX_XMX_COLUMNS, 16);
#define MAX_COLUMNS (USES_XMX ? MAX_XMX_COLUMNS : MAX_VEC_COLUMNS)
#define PRESENT_COLUMNS(n_columns) (USES_XMX ? n_columns : COLUMNS)
#define LANES_ARE_ROWS (REORDERED || USES_XMX)

// Of a MUL_MAT_ID, with the kernel's own parameters.
#define HAS_SEVERAL_TOKENS (COLUMNS == 1 && ids && get_num_groups(2) > ne2)

#define SLICES (GROUP_SIZE / ROWS)
#define LANES (SUB_GROUP_OVERRIDE ? SUB_GROUP_OVERRIDE : SUB_GROUP)

// The length of the `local float4` array in which the sums meet. Where they do not all fit, or are more than the
// items, the columns take passes.
#define SLM_VECTORS 512
#define PASS_COLUMNS CONST_MIN(CONST_MIN(COLUMNS, SLICES), 4 * SLM_VECTORS / GROUP_SIZE)
#define PASSES ((COLUMNS + PASS_COLUMNS - 1) / PASS_COLUMNS)
// The sums that SLM gets for each row and column.
#define SHARED_SLICES (LANES_ARE_ROWS ? SLICES : 1)

#ifdef USES_FORMAT
// Beside a format with long blocks, one with blocks of 32 has the registers for only this many loads. 0 for no limit.
TUNED_CONSTANT(uint, SHORT_BLOCK_LOADS);

INLINE uint loads_of(Type type) {
    return SHORT_BLOCK_LOADS && format_of(type).block_values == SUB_BLOCK_VALUES ? SHORT_BLOCK_LOADS : LOADS;
}
#endif

// This item's row among the group's.
INLINE uint own_row(void) { return LANES_ARE_ROWS ? LOCAL_ID % ROWS : LOCAL_ID / SLICES; }

// This item's row of the matrix, or the last if it has none. In this form it shares no sum with the epilogue. Keeping
// one for that would make Q6_K spill on Tiger Lake.
INLINE uint clamped_row(uint first_row, uint n_rows) { return first_row + min(own_row(), n_rows - 1 - first_row); }

INLINE uint own_slice(void) {
    if (!LANES_ARE_ROWS) return LOCAL_ID % SLICES;
    // Where a whole sub-group has one slice, the compiler must see that, or each lane would load src1 for itself.
    if (ROWS < LANES) return LOCAL_ID / ROWS;
    return (USES_XMX ? as_uniform(sub_group_id()) : sub_group_id()) * LANES / ROWS;
}

// Sets `sums` to the dot products of slice number `slice` of `n_slices` with each column of src1.
INLINE void dot_slice(float *sums, Block row, uint slice, uint n_slices, uint k, ConstBytes src1, Type type,
                      uint loads) {
    const Slicing slicing = {
        .type = type, .n_columns = COLUMNS, .n_slices = n_slices, .unroll = loads, .float_dot = FLOAT_DOT};
    if (USES_XMX && GROUP_SIZE <= MAX_GROUP_SIZE) keep_room_for_two_groups();
    FOR_EACH(column, COLUMNS) sums[column] = 0;
    row.is_streamed = true;
    add_slice(slicing, sums, row, slice, k, (global const BlockQ8_1 *)src1);
}

// The same for a whole group with one format, whose grid borrows the SLM in which the sums will meet.
INLINE void dot_slices(float *sums, local float4 *slm, Block row, uint slice, uint n_slices, uint k, ConstBytes src1,
                       Type type, uint loads) {
    _Static_assert(MAX_GRID_WORDS <= 4 * SLM_VECTORS, "");
    stage_grid((local uint4 *)slm, grid_of(type));
    dot_slice(sums, with_staged_grid(row, (local uint4 *)slm), slice, n_slices, k, src1, type, loads);
    if (grid_of(type).n_words) barrier(CLK_LOCAL_MEM_FENCE);
}

// Puts the sums of one pass's columns into SLM. Every item must take part.
INLINE void share_sums(local float4 *slm, const float *sums, uint pass) {
    if (pass) barrier(CLK_LOCAL_MEM_FENCE);
    FOR_EACH(c, CONST_MIN(PASS_COLUMNS, COLUMNS - pass * PASS_COLUMNS)) {
        float sum = sums[pass * PASS_COLUMNS + c];
        local float *column_sums = (local float *)slm + c * GROUP_SIZE;
        if (LANES_ARE_ROWS) {
            column_sums[LOCAL_ID] = sum;
        } else {
            UNROLL for (uint mask = 1; mask < SLICES; mask *= 2) sum += shuffle_xor(sum, mask);
            if (own_slice() == 0) column_sums[own_row()] = sum;
        }
    }
    barrier(CLK_LOCAL_MEM_FENCE);
}

#define IS_IN_PASS(column, pass) (PASSES == 1 || (column) / PASS_COLUMNS == (pass))
#define COLUMN_IN_PASS(column) (PASSES == 1 ? (column) : (column) % PASS_COLUMNS)

// The group's part of a matrix of dst.
typedef struct {
    global float *dst;
    uint dst_stride, n_rows, n_columns;
    uint chain;   // the epilogue's number
    uint4 corner; // the coordinates of the group's first row and column
} Output;

// Adds up the slices, runs the epilogue and writes dst. Every item must take part.
INLINE void reduce_and_store(local float4 *slm, const float *sums, Output output, const Chains *chains) {
    // In a round each item finishes one element, so that they wait for the epilogue's operands together.
    FOR_EACH(round, (COLUMNS + SLICES - 1) / SLICES) {
        const uint column = round * SLICES + LOCAL_ID / ROWS;
        const uint4 at = output.corner + (uint4)(LOCAL_ID % ROWS, column, 0, 0);
        const bool finishes = column < PRESENT_COLUMNS(output.n_columns) && at.x < output.n_rows;
        Loaded loaded;
        if (finishes) load_operands(&loaded, chains, output.chain, at, false);

        local const float *slice_sums =
            (local const float *)slm + COLUMN_IN_PASS(column) * GROUP_SIZE + LOCAL_ID % ROWS;
        float sum = 0;
        FOR_EACH(pass, PASSES) {
            if (pass * PASS_COLUMNS / SLICES != round) continue;
            share_sums(slm, sums, pass);
            if (!finishes || !IS_IN_PASS(column, pass)) continue;
            FOR_EACH(slice, SHARED_SLICES) sum += slice_sums[slice * ROWS];
        }
        if (finishes)
            output.dst[(ulong)at.y * output.dst_stride + at.x] = run_chain(chains, output.chain, &loaded, sum);
    }
}

#endif
