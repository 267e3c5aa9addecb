// The body of the kernels that merge MUL_MATs of quantized weights.
#define USES_FORMAT(number) IS_MEMBER_TYPE(number)
#include "matmul/merged.h"
#include "matmul/mul_mat_vec_q.h"

KERNEL KERNEL_NAME(MEMBERS, ConstBytes restrict src1, uint k, uint n_columns, CHAINS) {
    DECLARE_CHAINS;
    local float4 slm[SLM_VECTORS];

    const Member member = member_of_tile(get_group_id(0), ROWS, member_rows);
    const uint row_index = clamped_row(member.first_row, member.n_rows);
    const Block row = first_block(WEIGHTS_OF(member), STRIDE_OF(member, y), row_index, REORDERED);

    float sums[MAX_COLUMNS];
#define DOT_SLICE(type) dot_slices(sums, slm, row, own_slice(), SLICES, k, src1, type, loads_of(type))
    WITH_TYPE_OF(member, DOT_SLICE);

    const Output output = {.dst = DST_OF(member),
                           .dst_stride = member.n_rows,
                           .n_rows = member.n_rows,
                           .n_columns = n_columns,
                           .chain = member.index,
                           .corner = (uint4)(member.first_row, 0, 0, 0)};
    reduce_and_store(slm, sums, output, chains);
}
