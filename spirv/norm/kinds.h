// The kinds of norm.
#ifndef KINDS_H
#define KINDS_H
#include "common/device.h"

// What becomes 1 in each row: the root mean square, the standard deviation, or the Euclidean length.
typedef enum { NORM_KIND_RMS, NORM_KIND_LAYER, NORM_KIND_L2 } NormKind;

// What a row is multiplied by. For a layer norm, `squares` are of the row less its mean.
INLINE float norm_scale(uint kind, float squares, float row_length, float eps) {
    return kind == NORM_KIND_L2 ? 1 / fmax(sqrt(squares), eps) : rsqrt(squares / row_length + eps);
}

#endif
