// Several MUL_MATs of one src1 in decode, with contiguous rows of any types of floats for their weights.
#include "matmul/merged.h"
#include "matmul/mul_mat_vec_f.h"

KERNEL mul_mat_vec_f_merged(MEMBERS, SRC(src1), uint k, CHAINS) {
    DECLARE_CHAINS;
    local float slots[MAX_VEC_COLUMNS][REDUCTION_SLOTS];

    const Member member = member_of_tile(get_group_id(0), ROWS, member_rows);
    const uint row_index = member.first_row + LOCAL_ID / ROW_ITEMS;
    const Strides strides = (Strides)(type_size(TYPE_OF(member)), STRIDE_OF(member, y), 0, 0);
    const Row row = matrix_row(WEIGHTS_OF(member), strides, min(row_index, member.n_rows - 1), REORDERED);

    float sums[1][MAX_VEC_COLUMNS] = {{0}};
#define ADD_DOTS(type) add_dots(sums, &row, 1, type, k, src1, src1_strides)
    WITH_TYPE_OF(member, ADD_DOTS);

    const float total = total_of_own_column(sums[0], slots);
    const uint column = LOCAL_ID % ROW_ITEMS;
    if (column >= COLUMNS || row_index >= member.n_rows) return;
    DST_OF(member)
    [(ulong)column * member.n_rows + row_index] =
        chain_at(chains, member.index, (uint4)(row_index, column, 0, 0), total);
}
