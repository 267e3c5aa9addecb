// UPSCALE: resizes F32 images, up or down. Channels and images always take their nearest neighbour.
#include "common/exact.h"
#include "common/region.h"

typedef enum { UPSCALE_NEAREST, UPSCALE_BILINEAR, UPSCALE_BICUBIC, UPSCALE_BILINEAR_ANTIALIAS } UpscaleInterpolation;

CONSTANT(UpscaleInterpolation, INTERPOLATION);

// One channel of one image.
typedef struct {
    ConstBytes data;
    ulong2 strides;
    int2 size;
} Plane;

// Beyond the edges, the edge's pixel repeats.
INLINE float pixel_at(Plane plane, int x, int y) {
    return *(global const float *)(plane.data + clamp(x, 0, plane.size.x - 1) * plane.strides.x +
                                   clamp(y, 0, plane.size.y - 1) * plane.strides.y);
}

// The value at `fraction` of a pixel past the pixel `corner`.
INLINE float bilinear(Plane plane, int2 corner, float2 fraction) {
    float value = 0;
    FOR_EACH(y, 2)
        FOR_EACH(x, 2) {
            const float weight = (x ? fraction.x : 1 - fraction.x) * (y ? fraction.y : 1 - fraction.y);
            value += weight * pixel_at(plane, corner.x + x, corner.y + y);
        }
    return value;
}

// Keys' kernel with a = -0.75, for the four pixels around a fraction.
INLINE float4 cubic_weights(float fraction) {
    const float2 near = (float2)(fraction, 1 - fraction), far = near + 1;
    const float2 inner = (1.25f * near - 2.25f) * near * near + 1, outer = ((3.75f - 0.75f * far) * far - 6) * far + 3;
    return (float4)(outer.x, inner, outer.y);
}

INLINE float bicubic(Plane plane, int2 corner, float2 fraction) {
    float weights_x[4], weights_y[4], value = 0;
    vstore4(cubic_weights(fraction.x), 0, weights_x);
    vstore4(cubic_weights(fraction.y), 0, weights_y);
    FOR_EACH(y, 4)
        FOR_EACH(x, 4) {
            value += weights_x[x] * weights_y[y] * pixel_at(plane, corner.x + x - 1, corner.y + y - 1);
        }
    return value;
}

// A triangle filter around `center`. It widens as the image shrinks, so that every pixel counts.
INLINE float antialiased(Plane plane, float2 center, float2 scale, float pixel_offset) {
    const float2 slope = fmin(scale, 1), support = 1 / slope;
    const int2 first = max(convert_int2(center - support + pixel_offset), 0);
    const int2 end = min(convert_int2(center + support + pixel_offset), plane.size);
    float value = 0, total_weight = 0;
    for (int y = first.y; y < end.y; y++) {
        for (int x = first.x; x < end.x; x++) {
            const float2 weights = fmax(1 - fabs(((float2)(x, y) - center + pixel_offset) * slope), 0);
            if (weights.x * weights.y > 0) value += weights.x * weights.y * pixel_at(plane, x, y);
            total_weight += weights.x * weights.y;
        }
    }
    if (total_weight > 0) value /= total_weight;
    return value;
}

KERNEL upscale(SRC(src), uint4 src_size, DST(dst),
               float4 scale,       // the size of `dst` over that of `src`
               float pixel_offset, // where within a pixel its value lies
               REGION) {
    COORDINATES_OR_RETURN(at);
    const float4 offset = INTERPOLATION == UPSCALE_NEAREST ? (float4)0 : (float4)(pixel_offset, pixel_offset, 0, 0);
    const float4 in_dst = convert_float4(at) + offset;
    const float4 in_src = (float4)(quotient(in_dst.x, scale.x), quotient(in_dst.y, scale.y),
                                   quotient(in_dst.z, scale.z), quotient(in_dst.w, scale.w));
    const uint4 nearest = min(convert_uint4(in_src), src_size - 1);
    const Plane plane = {.data = src + nearest.z * src_strides.z + nearest.w * src_strides.w,
                         .strides = src_strides.xy,
                         .size = as_int2(src_size.xy)};
    const float2 whole = floor(in_src.xy - pixel_offset), fraction = in_src.xy - pixel_offset - whole;

    float value;
    if (INTERPOLATION == UPSCALE_NEAREST) value = pixel_at(plane, nearest.x, nearest.y);
    else if (INTERPOLATION == UPSCALE_BILINEAR) value = bilinear(plane, convert_int2(whole), fraction);
    else if (INTERPOLATION == UPSCALE_BICUBIC) value = bicubic(plane, convert_int2(whole), fraction);
    else value = antialiased(plane, in_src.xy, scale.xy, pixel_offset);
    *(global float *)(dst + element_offset(at, dst_strides)) = value;
}
