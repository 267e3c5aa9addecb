// The body of the kernels that merge MUL_MATs in half floats on the matrix units.
#define HAS_NO_EXPERTS
#include "matmul/merged.h"
#include "matmul/mul_mat_xmx.h"

// Of quantized weights.
#define MEMBER_GAINS \
    GROUP(MergedGains, row_gains, NULLABLE ConstBytes restrict gains_0, NULLABLE ConstBytes restrict gains_1, \
          NULLABLE ConstBytes restrict gains_2, NULLABLE ConstBytes restrict gains_3)

KERNEL KERNEL_NAME(MEMBERS, MEMBER_GAINS, ConstBytes restrict src1, global const float *restrict src1_scales, uint k,
                   uint n_columns, K_SPLITS, CHAINS) {
    DECLARE_CHAINS;
    local uint4 slm[SLM_VECTORS];

    const Member member = member_of_tile(tile_of_group().x, GROUP_ROWS, member_rows);
    // As in `locate_columns`. With a function for both, Q6_K's `mul_mat_q` would spill on Tiger Lake.
    const uint first = tile_of_group().y * COLUMNS;
    const Columns columns = {.first = first, .count = min(n_columns - first, (uint)COLUMNS), .last = n_columns - 1};
    const Src0 weights = {.matrix = WEIGHTS_OF(member),
                          .value_stride = STRIDE_OF(member, x),
                          .row_stride = STRIDE_OF(member, y),
                          .n_rows = member.n_rows,
                          .k = k,
                          .row_gains = OF_MEMBER(member, gains_0, gains_1, gains_2, gains_3),
                          .gain = 1};
    const Src1Lines lines = {src1, stages_of(k), n_columns, columns.first};
    const Output output = {.dst = DST_OF(member) + (ulong)own_split(k_splits) * n_columns * member.n_rows,
                           .dst_stride = member.n_rows,
                           .first_row = member.first_row + sub_group_id() * SUB_GROUP_ROWS,
                           .n_rows = member.n_rows,
                           .ne2 = 1,
                           .chain = member.index,
                           .scales = src1_scales + columns.first,
                           .columns = columns};
#define MULTIPLY(type) multiply_weights(type, weights, lines, own_stages(k, k_splits), output, chains, slm)
    WITH_TYPE_OF(member, MULTIPLY);
}
