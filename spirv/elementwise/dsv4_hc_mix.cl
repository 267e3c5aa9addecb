// DSV4_HC_PRE and DSV4_HC_POST: weighted sums over the parallel residual streams of hyper-connections. An item takes
// one vector. Every tensor is indexed by (element, stream of `dst`, token, stream that is summed over), and has strides
// of zero in the dimensions that it lacks.
#include "common/region.h"
#include "elementwise/functions.h"

// What multiplies a stream: nothing, one weight, or the sigmoid of a logit for each element.
typedef enum { HC_WEIGHTING_NONE, HC_WEIGHTING_SCALAR, HC_WEIGHTING_GATED } HcWeighting;

CONSTANT(HcWeighting, WEIGHTING);
// The streams that are summed over.
CONSTANT(uint, N_STREAMS);
// DSV4_HC_POST adds the layer's output to each stream, times a weight of its own.
CONSTANT(Bool, HAS_LAYER_OUTPUT);
// Whether a vector is four elements, or one.
CONSTANT(Bool, VECTORIZED);

KERNEL dsv4_hc_mix(SRC(streams), OPTIONAL_SRC(weights), OPTIONAL_SRC(layer_output), OPTIONAL_SRC(layer_weights),
                   DST(dst), float scale, REGION) {
    COORDINATES_OR_RETURN(at);
    float4 sum = 0;
    if (HAS_LAYER_OUTPUT) {
        sum = load_vector(layer_output + element_offset(at, layer_output_strides), TYPE_F32, VECTORIZED) *
              load_element(layer_weights + row_offset(at, layer_weights_strides), TYPE_F32);
    }
    for (uint stream = 0; stream < N_STREAMS; stream++) {
        const uint4 from = (uint4)(at.xyz, stream);
        float4 weight = 1;
        if (WEIGHTING == HC_WEIGHTING_SCALAR)
            weight = load_element(weights + row_offset(from, weights_strides), TYPE_F32);
        if (WEIGHTING == HC_WEIGHTING_GATED) {
            const float4 logits = load_vector(weights + element_offset(from, weights_strides), TYPE_F32, VECTORIZED);
            weight = apply4(FUNCTION_SIGMOID, logits, 0, 0);
        }
        sum += weight * load_vector(streams + element_offset(from, streams_strides), TYPE_F32, VECTORIZED);
    }
    store_vector(dst + element_offset(at, dst_strides), TYPE_F32, VECTORIZED, sum * scale);
}
