// Histograms of the byte features whose packed rows the card has no room for, from their columns.
// Blocks are half the usual size, which leaves registers for the addresses of 16 columns.
#include "histograms/tiles.cuh"

KERNEL __launch_bounds__(512, 1) root_in_tiles(Workspace space, int overhead, int tiles) {
  build_tiled<true, COLUMNS>(of_this_tree(space), overhead, tiles);
}

KERNEL __launch_bounds__(512, 1) children_in_tiles(Workspace space, int overhead, int tiles) {
  build_tiled<false, COLUMNS>(of_this_tree(space), overhead, tiles);
}
