// Resizes F32 images. Channels and images always take their nearest neighbour.
#include "constants.h"
#include "common/region.h"
#include "common/exact.h"

// ggml's modes, and then its bilinear one with antialiasing.
enum { NEAREST, BILINEAR, BICUBIC, ANTIALIASED };

// Keys' kernel with a = -0.75, for the four pixels around a fraction.
INLINE float4 cubic_weights(float fraction) {
    const float2 near = (float2)(fraction, 1 - fraction), far = near + 1;
    const float2 inner = (1.25f * near - 2.25f) * near * near + 1, outer = ((3.75f - 0.75f * far) * far - 6) * far + 3;
    return (float4)(outer.x, inner, outer.y);
}

INLINE float pixel_at(ConstBytes plane, Strides strides, uint4 size, int x, int y) {
    return *(global const float *)(plane + clamp(x, 0, (int)size.x - 1) * strides.x +
                                   clamp(y, 0, (int)size.y - 1) * strides.y);
}

// factors: the target's size over the source's; middle: where in a pixel its value lies
KERNEL upscale(ConstBytes restrict source, Strides source_strides, uint4 size, float4 factors, float middle, Bytes target,
               Strides target_strides, REGION) {
    COORDINATES_OR_RETURN(at);
    const float4 place = convert_float4(at) + (MODE == NEAREST ? (float4)0 : (float4)(middle, middle, 0, 0));
    const float4 scaled = (float4)(quotient(place.x, factors.x), quotient(place.y, factors.y),
                                   quotient(place.z, factors.z), quotient(place.w, factors.w));
    const uint4 nearest = min(convert_uint4(scaled), size - 1);
    const ConstBytes plane = source + nearest.z * source_strides.z + nearest.w * source_strides.w;
    const float2 whole = floor(scaled.xy - middle), fraction = scaled.xy - middle - whole;
    const int2 corner = convert_int2(whole);
#define PIXEL(x, y) pixel_at(plane, source_strides, size, x, y)

    float value = 0;
    if (MODE == NEAREST) {
        value = PIXEL(nearest.x, nearest.y);
    } else if (MODE == BILINEAR) {
        FOR_EACH(y, 2) FOR_EACH(x, 2) {
            const float weight = (x ? fraction.x : 1 - fraction.x) * (y ? fraction.y : 1 - fraction.y);
            value += weight * PIXEL(corner.x + x, corner.y + y);
        }
    } else if (MODE == BICUBIC) {
        float weights[8];
        vstore8((float8)(cubic_weights(fraction.x), cubic_weights(fraction.y)), 0, weights);
        FOR_EACH(y, 4) FOR_EACH(x, 4) value += weights[x] * weights[4 + y] * PIXEL(corner.x + x - 1, corner.y + y - 1);
    } else {
        const float2 slope = fmin(factors.xy, 1), support = 1 / slope;
        const int2 first = max(convert_int2(scaled.xy - support + middle), 0);
        const int2 end = min(convert_int2(scaled.xy + support + middle), as_int2(size.xy));
        float total = 0;
        for (int y = first.y; y < end.y; y++) {
            for (int x = first.x; x < end.x; x++) {
                const float2 weights = fmax(1 - fabs(((float2)(x, y) - scaled.xy + middle) * slope), 0);
                if (weights.x * weights.y > 0) value += weights.x * weights.y * PIXEL(x, y);
                total += weights.x * weights.y;
            }
        }
        if (total > 0) value /= total;
    }
    *(global float *)(target + element_offset(at, target_strides)) = value;
}
