// The threshold search under L1, clipping, smoothing or monotone bounds.
#include "splits/thresholds.cuh"

KERNEL __launch_bounds__(32 * WARPS, 4) search_thresholds(Workspace space) {
  search_features<double, false>(of_this_tree(space));
  await_inputs();
}
