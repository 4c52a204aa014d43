// Histograms of a view, from the packed rows of its whole table.
#include "histograms/tiles.cuh"

KERNEL __launch_bounds__(1024, 1) root_in_tiles(Workspace space, int overhead, int tiles) {
  build_tiled<true, SHARED_ROWS>(of_this_tree(space), overhead, tiles);
}

KERNEL __launch_bounds__(1024, 1) children_in_tiles(Workspace space, int overhead, int tiles) {
  build_tiled<false, SHARED_ROWS>(of_this_tree(space), overhead, tiles);
}
