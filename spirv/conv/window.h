// What becomes of the values in a window. `Reduction` in src/ops/image/window.rs.
#ifndef WINDOW_H
#define WINDOW_H

enum { MAXIMUM, MEAN, MEAN_OF_INSIDE, FILTERED, COLUMNS_OF_PATCHES };

#endif
