// A product's input as half floats, laid out for the matrix units: the first LINE_VALUES of every column, then the
// next of every column, and so on, with zeros up to a whole number of stages.
#ifndef SRC1_F16_H
#define SRC1_F16_H
#include "common/matrix.h"

#define STAGE_VALUES 128
#define LINE_VALUES (HAS_2D_LOADS ? 32 : 16)

// Where the four values from `first` on go in their column. Lanes that share a row of weights read `run` values of it
// in turn, and the input follows their order, since the order of a sum is free.
INLINE uint place_in_column(uint first, uint run) {
    const uint within = first % (run * ROW_LANES), part = within / run, in_run = within % run;
    return first - within + in_run / (2 * PART) * 16 + part * 2 * PART + in_run % (2 * PART);
}

#endif
