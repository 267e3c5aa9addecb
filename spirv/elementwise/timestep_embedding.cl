// TIMESTEP_EMBEDDING: for each timestep a row of cosines and then sines, at falling frequencies. A row of odd length
// ends in a zero. An item takes one frequency, or that zero.
#include "common/region.h"

KERNEL timestep_embedding(ConstBytes restrict timesteps, ulong timestep_stride, Bytes dst, ulong dst_row_stride,
                          uint n_frequencies, float log_max_period, REGION) {
    COORDINATES_OR_RETURN(at);
    global float *row = (global float *)(dst + at.y * dst_row_stride);
    if (at.x == n_frequencies) {
        row[2 * n_frequencies] = 0;
        return;
    }
    const float timestep = *(global const float *)(timesteps + at.y * timestep_stride);
    const float angle = timestep * exp(-log_max_period * at.x / n_frequencies);
    row[at.x] = cos(angle);
    row[n_frequencies + at.x] = sin(angle);
}
