// OUT_PROD: the sum of the outer products of two matrices' rows. An item computes eight values in each of its rows.
#include "common/region.h"
#include "common/vec4.h"
#include "quant/dequantize.h"

FORMATS(float, quantized);

CONSTANT(Type, SRC0_TYPE);
CONSTANT(Bool, SRC0_VECTORIZED);
// At most four.
CONSTANT(uint, ITEM_ROWS);

KERNEL out_prod(SRC(src0), SRC(src1), DST(dst),
                uint ne0,               // the length of src0's rows
                uint ne1,               // the length of src1's rows
                uint k,                 // the rows of each
                uint2 broadcast_ratios, // how many matrices of src1 share one of src0, in dimensions 2 and 3
                REGION) {
    COORDINATES_OR_RETURN(at);
    src0 += row_offset((uint4)(0, 0, at.zw / broadcast_ratios), src0_strides);
    src1 += row_offset((uint4)(0, 0, at.zw), src1_strides);

    float8 sums[4] = {0, 0, 0, 0};
    for (uint row = 0; row < k; row++) {
        const float8 a =
            row_values(matrix_row(src0, src0_strides, row, false), 8 * at.x, ne0, SRC0_TYPE, SRC0_VECTORIZED);
        const float4 b = load4(src1 + row * src1_strides.y, src1_strides.x, ITEM_ROWS * at.y, ne1, TYPE_F32, false);
        sums[0] += a * b.x;
        sums[1] += a * b.y;
        sums[2] += a * b.z;
        sums[3] += a * b.w;
    }
    FOR_EACH(i, ITEM_ROWS)
        if (ITEM_ROWS * at.y + i < ne1) {
            const Bytes row = dst + row_offset((uint4)(0, ITEM_ROWS * at.y + i, at.zw), dst_strides);
            store4(row, dst_strides.x, 8 * at.x, ne0, false, sums[i].lo);
            store4(row, dst_strides.x, 8 * at.x + 4, ne0, false, sums[i].hi);
        }
}
