// The quantized format that the module is built for, if any.
#ifndef FORMAT_H
#define FORMAT_H
#include "common/tensor.h"
#ifdef FORMAT
#include FORMAT_HEADER
#endif
#endif
