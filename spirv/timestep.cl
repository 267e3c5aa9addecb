// A row of cosines and then sines for each timestep, at falling frequencies. An odd row ends in a zero.
#include "constants.h"
#include "common/region.h"

KERNEL timestep(ConstBytes restrict steps, ulong step_stride, uint pairs, float log_period, Bytes target, ulong row_stride,
                REGION) {
    COORDINATES_OR_RETURN(at);
    global float *row = (global float *)(target + at.y * row_stride);
    if (at.x == pairs) {
        row[2 * pairs] = 0;
        return;
    }
    const float angle = *(global const float *)(steps + at.y * step_stride) * exp(-log_period * at.x / pairs);
    row[at.x] = cos(angle);
    row[pairs + at.x] = sin(angle);
}
