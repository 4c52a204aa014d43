// Folds a copy of another rank's integers into this rank's.
#include "common/common.cuh"

KERNEL combine(i64* target, const i64* source, i64 count, int maximum) {
  for (i64 item = grid_thread(); item < count; item += grid_threads()) {
    i64 ours = target[item], theirs = source[item];
    // Unsigned, because packed sums may wrap around.
    target[item] = maximum ? (theirs > ours ? theirs : ours) : (i64)((u64)ours + (u64)theirs);
  }
}
