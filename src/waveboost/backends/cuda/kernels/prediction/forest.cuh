// Reading a table's raw values, and deciding a split on one. The twin of `backends/cpu/forest.py`.
#pragma once
#include "common/common.cuh"

constexpr u32 NAN_GOES_RIGHT = 1, ZERO_IS_MISSING = 2, BY_CATEGORY = 4, COLUMN_SHIFT = 3;
constexpr double ZERO_MARGIN = 1e-35f;

// A chunk of a table: dense with any strides, or compressed rows whose features ascend.
struct Rows {
  const void* values;
  const i64* row_starts;  // null when dense
  const int* features;
  i64 row_stride, feature_stride, count, is_double;

  INLINE double cell(i64 place) const {
    return is_double ? __ldg((const double*)values + place) : __ldg((const float*)values + place);
  }

  INLINE double value(i64 row, int feature) const {
    if (!row_starts) return cell(row * row_stride + feature * feature_stride);
    i64 low = row_starts[row], end = row_starts[row + 1];
    for (i64 high = end; low < high;) {
      i64 middle = (low + high) / 2;
      if (features[middle] < feature) low = middle + 1;
      else high = middle;
    }
    return low < end && features[low] == feature ? cell(low) : 0.0;
  }
};

INLINE bool goes_right(double value, double threshold, u32 rule, const u32* category_sets) {
  if (rule & BY_CATEGORY) {
    const u32* set = category_sets + (i64)threshold;
    if (!(value > -1 && value < 32.0 * __ldg(set))) return true;
    i64 category = (i64)value;
    return !(__ldg(set + 1 + (category >> 5)) >> (category & 31) & 1);
  }
  bool missing = value != value || (rule & ZERO_IS_MISSING && fabs(value) <= ZERO_MARGIN);
  return missing ? rule & NAN_GOES_RIGHT : value > threshold;
}
