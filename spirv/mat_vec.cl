// Quantized weights times 1 to 8 quantized columns. A group of up to 512 has ROWS rows, and an item one slice of one row's blocks.
//
// Reordered: neighbouring lanes hold neighbouring rows, so weight loads are contiguous and all lanes want the same
// activation. The slices meet in SLM.
// Plain: neighbouring lanes hold neighbouring blocks of a row, and a sub-group reduction adds them.
//
// With HAS_SECOND, half the rows are the second weights', and the result is function MODE of the two products.
// Otherwise the second and third weights, if they have rows, are products of their own, whose groups come later.
// Beside Q4_K and Q5_K the third may be contiguous Q6_K, which SECOND_TYPE then says.
// With INDEXED, the grid has a matrix for each token. The slices take turns among its INDEXED experts, and add them up,
// each times its share. That needs one column of reordered weights.
#include "constants.h"
FORMATS(quantized);
#include "elementwise/functions.h"
#include "matmul/mul_mat.h"
#include "matmul/row_slice.h"

#define MAX_COLUMNS 8
#define LOCAL_SUMS 2048
#define RESULT_ROWS (ROWS >> HAS_SECOND)
#define SLICES (GROUP_SIZE / ROWS)
#define EXPERTS (INDEXED ? INDEXED : 1)
#define ROW_SLICES (SLICES / EXPERTS)
#define WIDTH (SUB_GROUP_OVERRIDE ? SUB_GROUP_OVERRIDE : SUB_GROUP)

// shape: rows, and the bias's distance between columns
#define SIBLING(name)                                                                                                  \
    ConstBytes restrict name##_weights, global float *name##_result, global const float *name##_addend, uint2 name##_shape

#define TAKE_IF_REACHED(name)                                                                                          \
    if (!HAS_SECOND && first_row >= size.y) {                                                                          \
        first_row -= size.y;                                                                                           \
        own_weights = name##_weights;                                                                                  \
        result = name##_result;                                                                                        \
        bias = name##_addend;                                                                                        \
        size.yw = name##_shape.xx;                                                                                     \
        bias_stride = name##_shape.y;                                                                                \
    }

#define SLICING(is_q6_k) ((Slicing){is_q6_k, COLUMNS, ROW_SLICES, DEPTH, FLOAT_DOT})

INLINE float4 sum_of_slices(local const float4 *parts) {
    float4 sum = 0;
    FOR_EACH(slice, REORDERED ? SLICES : 1) sum += parts[slice * ROWS / 4];
    return sum;
}

// `quantized` is null, or gets the result as activations; that needs 32 RESULT_ROWS.
KERNEL mat_vec(PRODUCT_PARAMETERS, SIBLING(second), SIBLING(third), float4 parameters, global BlockQ8_1 *quantized,
               global const float *shares) {
    local float4 parts[LOCAL_SUMS / 4];

    ConstBytes own_weights = weights;
    uint first_row = (uint)get_group_id(0) * RESULT_ROWS;
    const bool is_finer = SECOND_TYPE && first_row >= size.y + second_shape.x;
    if (is_finer) weight_strides.y = size.x / row_format(true).block_values * row_format(true).block_bytes;
    TAKE_IF_REACHED(second)
    TAKE_IF_REACHED(third)

    const uint slice = !REORDERED ? LOCAL_ID % SLICES : ROWS < WIDTH ? LOCAL_ID / ROWS : sub_group_id() * WIDTH / ROWS;
    const uint matrix = (uint)get_group_id(2) * EXPERTS + slice % EXPERTS, token = INDEXED ? get_group_id(2) : 0;
    const Matrices matrices = locate_matrices(matrix, weight_strides, input_strides, size, batch, ids, routing);
    const uint group_row = REORDERED ? LOCAL_ID % ROWS : LOCAL_ID / SLICES;
    if (HAS_SECOND && group_row >= RESULT_ROWS) own_weights = second_weights;
    const Block row = first_block(own_weights + matrices.weights, weight_strides.y,
                                  min(first_row + group_row % RESULT_ROWS, size.y - 1), REORDERED);
    global const BlockQ8_1 *activations = (global const BlockQ8_1 *)(input + matrices.input);

    float sums[MAX_COLUMNS];
    FOR_EACH(column, COLUMNS) sums[column] = 0;
    if (is_finer) add_slice(SLICING(true), sums, row, slice, size.x, activations);
    else add_slice(SLICING(false), sums, row, slice / EXPERTS, matrices.has_expert ? size.x : 0, activations);
    if (INDEXED) sums[0] *= shares[matrix];

    // The sums may not all fit in SLM at once.
    const uint turn_columns = CONST_MIN(COLUMNS, LOCAL_SUMS / GROUP_SIZE), fours = RESULT_ROWS / 4;
    FOR_EACH(turn, (COLUMNS + turn_columns - 1) / turn_columns) {
        if (turn) barrier(CLK_LOCAL_MEM_FENCE);
        FOR_EACH(c, CONST_MIN(turn_columns, COLUMNS - turn * turn_columns)) {
            float sum = sums[turn * turn_columns + c];
            local float *part = (local float *)parts + c * GROUP_SIZE;
            if (REORDERED) {
                part[LOCAL_ID] = sum;
            } else {
                UNROLL for (uint mask = 1; mask < SLICES; mask *= 2) sum += shuffle_xor(sum, mask);
                if (slice == 0) part[group_row] = sum;
            }
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        if (LOCAL_ID - LOCAL_ID % WIDTH >= turn_columns * fours) continue;

        // An item finishes four rows of one column.
        const uint c = min(LOCAL_ID / fours, turn_columns - 1), column = turn * turn_columns + c;
        const uint out_row = first_row + LOCAL_ID % fours * 4;
        const bool wanted = LOCAL_ID < turn_columns * fours && column < COLUMNS;
        const ulong place = (INDEXED ? 0 : matrices.result) + (ulong)(token + column) * size.w + out_row;
        local const float4 *own = parts + c * GROUP_SIZE / 4 + LOCAL_ID % fours;
        const float4 values = sum_of_slices(own);
        if (HAS_SECOND) {
            store4_and_quantize(result, quantized, place / 4, apply4(MODE, values, sum_of_slices(own + fours), parameters), wanted);
        } else {
            float each[4] = {values.x, values.y, values.z, values.w};
            const uint count = wanted ? sub_sat(size.y, out_row) : 0;
            FOR_EACH(r, 4) if (r < count) each[r] += bias_at(bias, bias_stride, out_row + r, token + column);
            FOR_EACH(r, 4) if (r < count) result[place + r] = each[r];
        }
    }
}
