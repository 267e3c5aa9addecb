// Solves A X = B for a lower triangular A, by forward substitution. An item takes one column of X, a strip of rows at a
// time, and reads back its own earlier results. A group's items share the strip of A in SLM.
#include "constants.h"
#include "common/tensor.h"

#define STRIP 16
// The columns of A that SLM holds at once.
#define WINDOW 128

// `parts` is (the groups that share a matrix, 1, the two batch sizes). X is contiguous.
KERNEL solve_triangle(ConstBytes restrict a, Strides a_strides, ConstBytes b, Strides b_strides, global float *x, uint size,
                      uint columns, Extent parts) {
    // By column of A, with padding that spreads the stores over the banks.
    local float4 window[WINDOW][STRIP / 4 + 1];
    const uint4 at = unravel(get_group_id(0), parts);
    const bool is_inside = at.x * GROUP_SIZE + LOCAL_ID < columns;
    const uint column = min(at.x * GROUP_SIZE + LOCAL_ID, columns - 1);
    a += row_offset(at, a_strides);
    b += row_offset(at, b_strides) + column * b_strides.x;
    x += (ulong)(at.z + at.w * parts.s2) * size * columns + column;

    for (uint top = 0; top < size; top += STRIP) {
        float rest[STRIP];
        FOR_EACH(i, STRIP) rest[i] = load_element(b + min(top + i, size - 1) * b_strides.y, TYPE_F32);

        for (uint left = 0; left <= top; left += WINDOW) {
            barrier(CLK_LOCAL_MEM_FENCE);
            for (uint j = LOCAL_ID; j < WINDOW && left + j < top + STRIP; j += GROUP_SIZE) FOR_EACH(i, STRIP) {
                const ulong offset = min(left + j, size - 1) * a_strides.x + min(top + i, size - 1) * a_strides.y;
                ((local float *)window[j])[i] = load_element(a + offset, TYPE_F32);
            }
            barrier(CLK_LOCAL_MEM_FENCE);
            NO_UNROLL for (uint first = 0; is_inside && first < min(top - left, (uint)WINDOW); first += 8) {
                float known[8];
                FOR_EACH(j, 8) known[j] = x[(ulong)(left + first + j) * columns];
                FOR_EACH(j, 8) FOR_EACH(i, STRIP / 4) {
                    const float4 terms = window[first + j][i] * known[j];
                    rest[4 * i] -= terms.x, rest[4 * i + 1] -= terms.y;
                    rest[4 * i + 2] -= terms.z, rest[4 * i + 3] -= terms.w;
                }
            }
        }

        FOR_EACH(j, STRIP) {
            local const float *factors = (local const float *)window[top % WINDOW + j];
            const float solved = rest[j] / factors[j];
            FOR_EACH(i, STRIP) if (i > j) rest[i] -= factors[i] * solved;
            if (is_inside && top + j < size) x[(ulong)(top + j) * columns] = solved;
        }
    }
}
