// The sum of the outer products of the rows of two matrices. An item computes eight values in each of ROWS rows,
// up to four.
#include "constants.h"
FORMATS(float, quantized);
#include "common/region.h"
#include "common/vec4.h"
#include "quant/dequantize.h"

// `sizes` is (the length of the first's rows, that of the second's, the number of rows, unused).
// `repeats` is how many matrices of the second share one of the first, in each batch dimension.
KERNEL outer_product(ConstBytes restrict first, Strides first_strides, ConstBytes restrict second, Strides second_strides, Bytes target,
                     Strides target_strides, uint4 sizes, uint2 repeats, REGION) {
    COORDINATES_OR_RETURN(at);
    first += row_offset((uint4)(0, 0, at.zw / repeats), first_strides);
    second += row_offset((uint4)(0, 0, at.zw), second_strides);

    float8 sums[4] = {0, 0, 0, 0};
    for (uint row = 0; row < sizes.z; row++) {
        const Row source = matrix_row(first, first_strides, row, false);
        const float8 x = row_values(source, 8 * at.x, sizes.x, SOURCE_TYPE, SOURCE_WIDE);
        const float4 y = load4(second + row * second_strides.y, second_strides.x, ROWS * at.y, sizes.y, TYPE_F32, false);
        sums[0] += x * y.x, sums[1] += x * y.y, sums[2] += x * y.z, sums[3] += x * y.w;
    }
    FOR_EACH(i, ROWS) if (ROWS * at.y + i < sizes.y) {
        const Bytes row = target + row_offset((uint4)(0, ROWS * at.y + i, at.zw), target_strides);
        store4(row, target_strides.x, 8 * at.x, sizes.x, false, sums[i].lo);
        store4(row, target_strides.x, 8 * at.x + 4, sizes.x, false, sums[i].hi);
    }
}
