// Histograms from packed rows that hold just the set's own rows, and the packing of those.
#include "histograms/tiles.cuh"

KERNEL __launch_bounds__(1024, 1) root_in_tiles(Workspace space, int overhead, int tiles) {
  build_tiled<true, OWN_ROWS>(of_this_tree(space), overhead, tiles);
}

KERNEL __launch_bounds__(1024, 1) children_in_tiles(Workspace space, int overhead, int tiles) {
  build_tiled<false, OWN_ROWS>(of_this_tree(space), overhead, tiles);
}

// Copies byte columns into packed rows. The grid is (rows, groups).
KERNEL pack_rows(Workspace space) {
  __shared__ i64 starts[32];
  if (threadIdx.x < 32)
    starts[threadIdx.x] = space.lane_columns[blockIdx.y * 32 + threadIdx.x] * space.table.stride;
  __syncthreads();
  for (i64 row = grid_thread(); row < space.table.rows; row += grid_threads()) {
    const u8* bins = space.table.byte_columns + stored_row(space.table, row);
    for (int half = 0; half < min(space.row_bytes / 16, 2); half++) {
      u32 words[4] = {};
#pragma unroll
      for (int k = 0; k < 16; k++) {
        i64 start = starts[half * 16 + k];
        if (start >= 0) words[k / 4] |= (u32)__ldg(bins + start) << k % 4 * 8;
      }
      uint4* chunks = (uint4*)(space.packed_rows + row * space.row_bytes);
      chunks[2 * blockIdx.y + half] = make_uint4(words[0], words[1], words[2], words[3]);
    }
  }
}
