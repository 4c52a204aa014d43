// Checking and narrowing labels and weights, and sums over them.
#include "common/elementary.cuh"
#include "common/exact.cuh"
#include "losses/targets.cuh"

enum RowTerm { ONE, LABEL, IN_CLASS, SQUARED_DEVIATION, INVERSE_MAGNITUDE };

// Raises `findings` to: the key of minus the lowest, that of the highest, and whether any number is
// a fraction, and whether any needs a double.
KERNEL find_range(Numbers numbers, i64 count, i64* findings) {
  i64 own[4] = {LOWEST_KEY, LOWEST_KEY, 0, 0};
#pragma unroll 4
  for (i64 row = grid_thread(); row < count; row += grid_threads()) {
    double number = numbers[row];
    own[0] = max(own[0], ordered(-number));
    own[1] = max(own[1], ordered(number));
    own[2] |= number != rint(number);
    own[3] |= number != (float)number;
  }
#pragma unroll
  for (int finding = 0; finding < 4; finding++) {
    i64 highest = warp_max(own[finding]);
    if (lane_index() == 0) atomicMax(findings + finding, highest);
  }
}

KERNEL narrow(Numbers numbers, i64 count, int width, void* narrowed) {
  for (i64 row = grid_thread(); row < count; row += grid_threads()) {
    if (width == 1) ((u8*)narrowed)[row] = (u8)numbers[row];
    else ((float*)narrowed)[row] = (float)numbers[row];
  }
}

INLINE double term_of(int term, double label, double parameter) {
  switch (term) {
    case LABEL:
      return label;
    case IN_CLASS:
      return label == parameter ? 1.0 : 0.0;
    case SQUARED_DEVIATION:
      return (label - parameter) * (label - parameter);
    case INVERSE_MAGNITUDE:
      return 1.0 / at_least(fabs(label), 1.0);
    default:
      return 1.0;
  }
}

KERNEL sum_terms(Targets targets, int term, double parameter, int weighted, i64* total) {
  ExactSum sum(total);
  for (i64 row = grid_thread(); row < targets.count; row += grid_threads())
    sum.add(term_of(term, targets.labels[row], parameter) * (weighted ? targets.weights[row] : 1.0));
  sum.finish();
}

KERNEL integer_weights(Targets targets, int term, double scale, i64* units) {
  for (i64 row = grid_thread(); row < targets.count; row += grid_threads())
    units[row] = __double2ll_rn(term_of(term, targets.labels[row], 0.0) * targets.weights[row] * scale);
}
