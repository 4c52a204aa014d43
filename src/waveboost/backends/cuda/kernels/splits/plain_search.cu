// The threshold search when L2 is all that shapes leaf values.
#include "splits/thresholds.cuh"

KERNEL __launch_bounds__(32 * WARPS, 4) search_thresholds(Workspace first_tree) {
  Workspace space = of_this_tree(first_tree);
  space.rules.l1 = space.rules.max_step = space.rules.smoothing = 0;  // As they are; now the compiler knows.
  search_features<float, false>(space);
  await_inputs();
}
