// Labels and weights, each kept in the narrowest type that holds it exactly.
#pragma once
#include "common/common.cuh"

struct Numbers {
  const void* values;
  i64 width;  // 1 for u8, 4 for float and 8 for double; 0 if every number is 1.

  INLINE double operator[](i64 row) const {
    if (width == 0) return 1.0;
    if (width == 1) return ((const u8*)values)[row];
    return width == 4 ? ((const float*)values)[row] : ((const double*)values)[row];
  }

  // Choosing the type once lets the loads be in flight together.
  template <int COUNT>
  INLINE void gather(const i64 (&rows)[COUNT], double (&numbers)[COUNT]) const {
    if (width == 0)
      for (int at = 0; at < COUNT; at++) numbers[at] = 1.0;
    else if (width == 1)
      for (int at = 0; at < COUNT; at++) numbers[at] = ((const u8*)values)[rows[at]];
    else if (width == 4)
      for (int at = 0; at < COUNT; at++) numbers[at] = ((const float*)values)[rows[at]];
    else
      for (int at = 0; at < COUNT; at++) numbers[at] = ((const double*)values)[rows[at]];
  }
};

struct Targets {
  Numbers labels, weights;
  i64 count;
};
