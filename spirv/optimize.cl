// One step of AdamW if MODE is set, or else of plain gradient descent, on contiguous tensors. The settings are
//   AdamW:   the rate, the decays of the two moments, epsilon, the weight decay, and the moments' bias corrections
//   descent: the rate and the weight decay
#include "constants.h"
#include "common/region.h"

KERNEL optimize(Bytes weights, ConstBytes restrict gradients, Bytes means, Bytes squares, Strides strides,
                global const float *restrict settings, REGION) {
    COORDINATES_OR_RETURN(at);
    const ulong offset = element_offset(at, strides);
    float4 step = load_vector(gradients + offset, TYPE_F32, SOURCE_WIDE);
    if (MODE) {
        const float4 mean = load_vector(means + offset, TYPE_F32, SOURCE_WIDE) * settings[1] + step * (1 - settings[1]);
        const float4 square =
            load_vector(squares + offset, TYPE_F32, SOURCE_WIDE) * settings[2] + step * step * (1 - settings[2]);
        store_vector(means + offset, TYPE_F32, SOURCE_WIDE, mean);
        store_vector(squares + offset, TYPE_F32, SOURCE_WIDE, square);
        step = mean * settings[5] / (sqrt(square * settings[6]) + settings[3]);
    }
    const float4 decayed = load_vector(weights + offset, TYPE_F32, SOURCE_WIDE) * (1 - settings[0] * settings[MODE ? 4 : 1]);
    store_vector(weights + offset, TYPE_F32, SOURCE_WIDE, decayed - settings[0] * step);
}
