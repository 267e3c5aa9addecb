// The fusion of up to three MUL_MATs of one src1 in decode, such as Q, K and V, each with the ADD of its bias.
// The grid has the row tiles of one after those of the other.
#include "matmul/mul_mat_vec_q.h"

FORMATS(quantized);

// Beside Q4_K and Q5_K, V may have Q6_K.
CONSTANT(Bool, V_IS_Q6_K);

// A matmul that is absent has no rows.
#define OUTPUT(name) \
    GROUP(QkvOutput, name, NULLABLE global float *name##_dst, NULLABLE global const float *name##_bias, \
          uint name##_bias_stride, uint name##_n_rows)

#define OUTPUT_OF(name, row) \
    (Output) { \
        .dst = name##_dst, .dst_stride = name##_n_rows, .bias = name##_bias, .bias_stride = name##_bias_stride, \
        .first_row = row, .n_rows = name##_n_rows \
    }

KERNEL mul_mat_vec_q_qkv(WEIGHTS(wq), WEIGHTS(wk), WEIGHTS(wv), ConstBytes restrict src1, uint row_length, OUTPUT(q),
                         OUTPUT(k), OUTPUT(v)) {
    local float4 slm[SLM_VECTORS];

    const uint grid_row = (uint)get_group_id(0) * ROWS, k_start = q_n_rows, v_start = q_n_rows + k_n_rows;
    ConstBytes weights = wq;
    Output output = OUTPUT_OF(q, grid_row);
    if (grid_row >= k_start) {
        weights = wk;
        output = OUTPUT_OF(k, grid_row - k_start);
    }
    if (grid_row >= v_start) {
        weights = wv;
        output = OUTPUT_OF(v, grid_row - v_start);
    }
    // Weights of one format have one stride. Q6_K's are contiguous, and reading its stride would spill on Tiger Lake.
    const bool is_q6_k = V_IS_Q6_K && grid_row >= v_start;
    const Format q6_k = row_format(true);
    const ulong row_bytes = is_q6_k ? row_length / q6_k.block_values * q6_k.block_bytes : wq_strides.y;
    const Block row = first_block(weights, row_bytes, min(output.first_row + own_row(), output.n_rows - 1), REORDERED);

    // Two calls, so that each is compiled for one format.
    float sums[MAX_VEC_COLUMNS];
    if (is_q6_k) dot_slice(sums, row, own_slice(), SLICES, row_length, src1, true);
    else dot_slice(sums, row, own_slice(), SLICES, row_length, src1, false);
    reduce_and_store(slm, sums, output);
}
