// SOLVE_TRI: solves A X = B for a lower triangular A, by forward substitution. An item takes one column of X, a band of
// rows at a time, and reads back its own earlier results. A group's items share that band of A in SLM.
#include "common/tensor.h"

#define BAND 16
// The columns of A that SLM holds at once.
#define WINDOW 128

KERNEL solve_tri(SRC(a), INPLACE_SRC(b),
                 global float *x, // contiguous
                 uint n,          // A's side
                 uint n_columns,
                 Extent groups // (those that share a matrix, 1, the two batch sizes)
) {
    // By column of A, with padding that spreads the stores over the banks.
    local float4 window[WINDOW][BAND / 4 + 1];
    const uint4 at = unravel(get_group_id(0), groups);
    const bool is_inside = at.x * GROUP_SIZE + LOCAL_ID < n_columns;
    const uint column = min(at.x * GROUP_SIZE + LOCAL_ID, n_columns - 1);
    a += row_offset(at, a_strides);
    b += row_offset(at, b_strides) + column * b_strides.x;
    x += (ulong)(at.z + at.w * sizes_of(groups).z) * n * n_columns + column;

    for (uint top = 0; top < n; top += BAND) {
        float rest[BAND];
        FOR_EACH(i, BAND) rest[i] = load_element(b + min(top + i, n - 1) * b_strides.y, TYPE_F32);

        for (uint left = 0; left <= top; left += WINDOW) {
            barrier(CLK_LOCAL_MEM_FENCE);
            for (uint j = LOCAL_ID; j < WINDOW && left + j < top + BAND; j += GROUP_SIZE)
                FOR_EACH(i, BAND) {
                    const ulong offset = min(left + j, n - 1) * a_strides.x + min(top + i, n - 1) * a_strides.y;
                    ((local float *)window[j])[i] = load_element(a + offset, TYPE_F32);
                }
            barrier(CLK_LOCAL_MEM_FENCE);
            NO_UNROLL for (uint first = 0; is_inside && first < min(top - left, (uint)WINDOW); first += 8) {
                float known[8];
                FOR_EACH(j, 8) known[j] = x[(ulong)(left + first + j) * n_columns];
                FOR_EACH(j, 8)
                    FOR_EACH(i, BAND / 4) {
                        const float4 terms = window[first + j][i] * known[j];
                        rest[4 * i] -= terms.x, rest[4 * i + 1] -= terms.y;
                        rest[4 * i + 2] -= terms.z, rest[4 * i + 3] -= terms.w;
                    }
            }
        }

        FOR_EACH(j, BAND) {
            local const float *factors = (local const float *)window[top % WINDOW + j];
            const float solved = rest[j] / factors[j];
            FOR_EACH(i, BAND)
                if (i > j) rest[i] -= factors[i] * solved;
            if (is_inside && top + j < n) x[(ulong)(top + j) * n_columns] = solved;
        }
    }
}
