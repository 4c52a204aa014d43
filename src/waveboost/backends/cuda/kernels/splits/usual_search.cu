// The plain threshold search, compiled for the usual fit: no feature has over 256 bins, and all thresholds
// are tried.
#include "splits/thresholds.cuh"

KERNEL __launch_bounds__(32 * WARPS, 4) search_thresholds(Workspace first_tree) {
  Workspace space = of_this_tree(first_tree);
  space.rules.l1 = space.rules.max_step = space.rules.smoothing = space.rules.extra_trees = 0;
  search_features<float, true>(space);
  await_inputs();
}
