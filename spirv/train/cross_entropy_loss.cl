// CROSS_ENTROPY_LOSS and CROSS_ENTROPY_LOSS_BACK. A group takes one row. The loss is a mean over the rows, which
// `sum_rows` takes afterwards.
#include "common/reduce.h"
#include "common/vec4.h"

CONSTANT(Bool, BACKWARD);
CONSTANT(Bool, VECTORIZED);

KERNEL cross_entropy_loss(INPLACE_SRC(logits), INPLACE_SRC(labels),
                          NULLABLE global const float *loss_grad, // one value, if BACKWARD
                          global float *dst, // the loss of each row, or if BACKWARD the logits' gradient; contiguous
                          uint row_length,
                          Extent rows // (1, the logits' other three sizes)
) {
    local float max_slots[REDUCTION_SLOTS], sum_slots[REDUCTION_SLOTS], loss_slots[REDUCTION_SLOTS];
    const uint4 at = unravel(get_group_id(0), rows);
    logits += row_offset(at, logits_strides);
    labels += row_offset(at, labels_strides);

    // Each item keeps its sum relative to its own maximum, so that one pass finds both.
    float item_max = -FLT_MAX, sum = 0;
    for (uint first = 4 * LOCAL_ID; first < row_length; first += 4 * GROUP_SIZE) {
        const float4 loaded = load4(logits, logits_strides.x, first, row_length, TYPE_F32, VECTORIZED);
        const float4 x = select((float4)-INFINITY, loaded, are_before(first, row_length));
        const float new_max = fmax(item_max, max4(x));
        sum = sum * exp(item_max - new_max) + sum4(exp(x - new_max));
        item_max = new_max;
    }
    const float row_max = group_max(item_max, max_slots);
    sum = group_sum(sum * exp(item_max - row_max), sum_slots);

    const float row_grad = BACKWARD ? *loss_grad / get_num_groups(0) : 0;
    float loss = 0;
    for (uint first = 4 * LOCAL_ID; first < row_length; first += 4 * GROUP_SIZE) {
        const float4 x = load4(logits, logits_strides.x, first, row_length, TYPE_F32, VECTORIZED) - row_max;
        const float4 label = load4(labels, labels_strides.x, first, row_length, TYPE_F32, VECTORIZED);
        const Bytes dst_row = (Bytes)(dst + get_group_id(0) * row_length);
        if (BACKWARD) store4(dst_row, 4, first, row_length, VECTORIZED, (exp(x) / sum - label) * row_grad);
        else loss = add_dot4(log(sum) - x, label, loss);
    }
    if (BACKWARD) return;
    loss = group_sum(loss, loss_slots);
    if (LOCAL_ID == 0) dst[get_group_id(0)] = loss;
}
