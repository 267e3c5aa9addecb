// Scales each row to 1 by the measure that MODE names.
// The grid is (rows, parts): each group measures a whole row, and writes its part of the runs.
// With HAS_SECOND, each part also multiplies the result with its own row of `matrix`. That needs an RMS norm of wide
// runs, without biases.
#include "constants.h"
#include "quant/q8_1.h"
#include "common/reduce.h"

enum { ROOT_MEAN_SQUARE, STANDARD_DEVIATION, EUCLIDEAN_LENGTH };

// Runs that an item loads before it uses any, so that it waits for memory once.
#define BATCH 4

// Zero past the end of the row.
INLINE float4 centered_run(ConstBytes row, ulong stride, uint run, uint runs, float mean) {
    const float4 values = load_vector(row + min(run, runs - 1) * stride, SOURCE_TYPE, SOURCE_WIDE) - mean;
    return run >= runs ? 0 : SOURCE_WIDE ? values : (float4)(values.x, 0, 0, 0);
}

INLINE float4 optional_run(global const float *row, uint run, uint runs, float4 otherwise) {
    if (!row) return otherwise;
    return load_vector((ConstBytes)(row + min(run, runs - 1) * (SOURCE_WIDE ? 4 : 1)), TYPE_F32, SOURCE_WIDE);
}

// `rows` is (1, the other three sizes). `weights` and `biases` are null, or one row that applies to all.
// `quantized` is null, or gets the result as activations; that needs wide runs.
KERNEL norm(ConstBytes source, Strides source_strides, Bytes target, Strides target_strides, Extent rows, uint runs,
            float epsilon, global const float *restrict weights, global const float *restrict biases,
            global BlockQ8_1 *quantized, global const float4 *restrict matrix, global const float *restrict router_bias,
            global float *products) {
    local float mean_slots[REDUCTION_SLOTS], square_slots[REDUCTION_SLOTS], product_slots[REDUCTION_SLOTS];

    const uint4 at = unravel(get_group_id(0), rows);
    source += row_offset(at, source_strides);
    target += row_offset(at, target_strides);
    const float length = SOURCE_WIDE ? 4 * runs : runs;
    const uint part = get_group_id(1);
    uint start = part * GROUP_SIZE;
    float4 weight = optional_run(weights, start + LOCAL_ID, runs, 1), bias = optional_run(biases, start + LOCAL_ID, runs, 0);

    float mean = 0, squares = 0, product = 0;
    if (MODE == STANDARD_DEVIATION) {
        NO_UNROLL for (uint first = LOCAL_ID; first < runs; first += BATCH * GROUP_SIZE) FOR_EACH(i, BATCH) {
            mean = add_dot4(centered_run(source, source_strides.x, first + i * GROUP_SIZE, runs, 0), 1, mean);
        }
        mean = group_sum(mean, mean_slots) / length;
    }
    NO_UNROLL for (uint first = LOCAL_ID; first < runs; first += BATCH * GROUP_SIZE) FOR_EACH(i, BATCH) {
        const uint run = first + i * GROUP_SIZE;
        const float4 values = centered_run(source, source_strides.x, run, runs, mean);
        squares = add_dot4(values, values, squares);
        if (HAS_SECOND) {
            const float4 factors = optional_run(weights, run, runs, 1) * matrix[part * runs + min(run, runs - 1)];
            product = add_dot4(values, run < runs ? factors : 0, product);
        }
    }
    squares = group_sum(squares, square_slots);
    const float scale = MODE == EUCLIDEAN_LENGTH ? 1 / fmax(sqrt(squares), epsilon) : rsqrt(squares / length + epsilon);
    if (HAS_SECOND) {
        product = group_sum(product, product_slots) * scale;
        if (LOCAL_ID == 0) products[get_group_id(0) * get_num_groups(1) + part] = product + (router_bias ? router_bias[part] : 0);
        if (start >= runs) return;
    }

    NO_UNROLL while (true) {
        const uint run = start + LOCAL_ID;
        const float4 values = centered_run(source, source_strides.x, run, runs, mean) * scale * weight + bias;
        if (run < runs) store_vector(target + run * target_strides.x, SOURCE_TYPE, SOURCE_WIDE, values);
        if (SOURCE_WIDE && quantized) store_q8_1(quantized + (get_group_id(0) * runs + run) / 8, values, run < runs);

        start += (uint)get_num_groups(1) * GROUP_SIZE;
        if (start >= runs) break;
        weight = optional_run(weights, start + LOCAL_ID, runs, 1);
        bias = optional_run(biases, start + LOCAL_ID, runs, 0);
    }
}
