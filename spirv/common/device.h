// What every kernel builds on: loops, sub-groups and the few instructions that differ between vendors. Intel's
// compilers get SPIR-V. NVIDIA's, which stands in for them in benchmarks, gets the source with NVIDIA defined.
#ifndef DEVICE_H
#define DEVICE_H
#include "common/interface.h"

#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("unroll")
// A loop whose count the driver knows. Private arrays that it indexes stay in registers.
#define FOR_EACH(index, count) UNROLL for (uint index = 0; index < (count); index++)

// Unlike `min`, which is a library call, this folds before loops are unrolled.
#define CONST_MIN(a, b) ((a) < (b) ? (a) : (b))

#ifdef NVIDIA
#include "common/nvidia/device.h"
#else
#include "common/intel/device.h"
#endif

// Work-groups are one-dimensional, whole sub-groups, and unless a kernel says otherwise no larger than this.
EXPORT(MAX_GROUP_SIZE, 256);
#define LOCAL_ID ((uint)get_local_id(0))
#define LANE (LOCAL_ID % SUB_GROUP)

// LOCAL_ID / 16, written so that Intel's compiler can see that it is the same for all lanes.
INLINE uint strip_id(void) { return sub_group_id() * SUB_GROUP / 16 + LANE / 16; }

INLINE float shuffle_xor(float value, uint mask) { return as_float(shuffle_xor_bits(as_uint(value), mask)); }

#endif
