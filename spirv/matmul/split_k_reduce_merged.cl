// `split_k_reduce` for merged MUL_MATs. The grid is (row tiles, columns).
#include "elementwise/chain.h"
#include "matmul/members.h"

KERNEL split_k_reduce_merged(global const float *restrict partial_sums, // all of a member's splits, then the next's
                             uint k_splits, MEMBER_RESULTS, CHAINS) {
    DECLARE_CHAINS;
    const Member member = member_of_tile(get_group_id(0), GROUP_SIZE, member_rows);
    const uint n_columns = get_num_groups(1), row = member.first_row + LOCAL_ID, column = get_group_id(1);
    if (row >= member.n_rows) return;
    Loaded loaded;
    load_operands(&loaded, chains, member.index, (uint4)(row, column, 0, 0), false);

    const uint index = column * member.n_rows + row;
    partial_sums += component_of(member, sums_before(member_rows)) * n_columns * k_splits + index;
    float sum = 0;
#pragma unroll 4
    for (uint split = 0; split < k_splits; split++) sum += partial_sums[split * n_columns * member.n_rows];
    global float *dst = DST_OF(member);
    dst[index] = run_chain(chains, member.index, &loaded, sum);
}
