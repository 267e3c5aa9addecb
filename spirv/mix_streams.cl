// Weighted sums over the parallel residual streams of hyper-connections, and with HAS_SECOND a weighted addend.
// Each tensor is indexed by (value, stream of the result, token, stream that is summed over).
#include "constants.h"
#include "common/region.h"
#include "elementwise/functions.h"

enum { UNWEIGHTED, WEIGHTED, GATED };

KERNEL mix_streams(ConstBytes restrict streams, Strides stream_strides, ConstBytes restrict weights, Strides weight_strides, ConstBytes restrict addend,
                   Strides addend_strides, ConstBytes restrict addend_weights, Strides addend_weight_strides, Bytes target,
                   Strides target_strides, float scale, REGION) {
    COORDINATES_OR_RETURN(at);
    float4 sum = 0;
    if (HAS_SECOND)
        sum = load_vector(addend + element_offset(at, addend_strides), TYPE_F32, SOURCE_WIDE) *
              load_element(addend_weights + row_offset(at, addend_weight_strides), TYPE_F32);
    for (uint stream = 0; stream < DEPTH; stream++) {
        const uint4 from = (uint4)(at.xyz, stream);
        float4 weight = 1;
        if (MODE == WEIGHTED) weight = load_element(weights + row_offset(from, weight_strides), TYPE_F32);
        if (MODE == GATED) {
            const float4 gate = load_vector(weights + element_offset(from, weight_strides), TYPE_F32, SOURCE_WIDE);
            weight = apply4(FUNCTION_SIGMOID, gate, 0, 0);
        }
        sum += weight * load_vector(streams + element_offset(from, stream_strides), TYPE_F32, SOURCE_WIDE);
    }
    store_vector(target + element_offset(at, target_strides), TYPE_F32, SOURCE_WIDE, sum * scale);
}
