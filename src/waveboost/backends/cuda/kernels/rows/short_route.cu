// Routing a table so short that half-size tiles each have a multiprocessor, and end sooner.
#include "rows/routing.cuh"

KERNEL __launch_bounds__(THREADS, 1024 / THREADS) route_rows(Workspace first_tree) {
  route_wave<false, 1>(of_this_tree(first_tree));
}
