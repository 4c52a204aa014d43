// Histograms from a page of packed rows in host memory. The grid is (1, parts, trees).
//
// The link carries about as many requests a second whether they are for 32 bytes or for 128. So a block does
// not keep to one group of features: it fetches whole rows into its registers, and then sums them group by
// group. That empties the tile far more often, which the wait for the link hides.
#include "histograms/tiles.cuh"

constexpr int THREADS = 512;
constexpr int ROW_LANES = 8;  // of 16 bytes each, so a page has up to four groups
// The list's entries for each thread. Compiled for Blackwell, the rows of two are far too many for its
// registers.
#if __CUDA_ARCH__ >= 1000
constexpr int ENTRIES = 1;
#else
constexpr int ENTRIES = 2;
#endif
constexpr int BATCH_ROWS = ENTRIES * THREADS;

// A thread's share of a batch. A warp loads 32 entries at once, and their rows four at a time.
struct Batch {
  uint2 entries[ENTRIES];
  bool exists[ENTRIES];
  uint4 bins[ENTRIES][ROW_LANES];

  // The value that belongs to the row of a load, from the lane that has its entry.
  INLINE static u32 of_load(u32 value, int load) {
    return __shfl_sync(ALL_LANES, value, load * (32 / ROW_LANES) + lane_index() / ROW_LANES);
  }
};

template <bool ROOT>
INLINE void fetch(const Workspace& space, const Span& span, bool is_shared, Batch& batch) {
  const u32 offset = min(16 * (lane_index() % ROW_LANES), space.row_bytes - 16);
#pragma unroll
  for (int k = 0; k < ENTRIES; k++) {
    const u32 index = span.begin + k * THREADS + threadIdx.x;
    batch.exists[k] = index < span.end;
    batch.entries[k] = entry_at<ROOT>(space, span, min(index, span.end - 1));
    const u32 row = is_shared ? stored_row(space.table, batch.entries[k].x) : batch.entries[k].x;
#pragma unroll
    for (int load = 0; load < ROW_LANES; load++) {
      const u8* bytes = space.packed_rows + (u64)Batch::of_load(row, load) * (u32)space.row_bytes;
      batch.bins[k][load] = __ldg((const uint4*)(bytes + offset));
    }
  }
}

INLINE void add_group(u32* tile, const Batch& batch, const u32 (&planes)[ENTRIES], int group) {
#pragma unroll
  for (int k = 0; k < ENTRIES; k++)
#pragma unroll
    for (int load = 0; load < ROW_LANES; load++) {
      const u32 plane = Batch::of_load(planes[k], load);
      if (plane && lane_index() % ROW_LANES / 2 == group)
        add_row(tile, lane_index(), batch.bins[k][load], plane);
    }
}

template <bool ROOT>
INLINE void add_batch(const Workspace& space, u32* tile, const Batch& batch, HistogramRef target) {
  const Scale& scale = space.state->scale;
#pragma unroll 1
  for (int pass = 0; pass < plane_count(scale); pass++) {
    u32 planes[ENTRIES];
#pragma unroll
    for (int k = 0; k < ENTRIES; k++)
      planes[k] = batch.exists[k] ? plane_of_entry<ROOT>(space, batch.entries[k], pass) : 0;
    const PendingSums sums = {target, shift_of_plane(scale, pass), false};
#pragma unroll 1
    for (int group = 0; group < space.row_bytes / 32; group++) {
      __syncthreads();
      add_group(tile, batch, planes, group);
      if (scale.wide) flush_tiles<true, true>(space, tile, group, sums, IN_TURN);
      else flush_tiles<true, false>(space, tile, group, sums, IN_TURN);
    }
  }
}

// Calls visit(span) for this block's batches. Rows that lie far apart cross the link at a fraction of its
// speed, so the blocks go through the table together: they are dealt the first batches of every list, which
// hold the first of its 2^`range_bits` ranges of rows, and so on.
template <bool ROOT, typename Visit>
INLINE void for_each_batch(const Workspace& space, int range_bits, Visit visit) {
  const int lists = ROOT ? 1 : space.state->finished ? 0 : space.state->lists;
  u32 to_skip = blockIdx.y;
#pragma unroll 1
  for (u64 range = 0; range < 1 << range_bits; range++)
#pragma unroll 1
    for (int at = 0; at < lists; at++) {
      const int child = space.built[at];
      const u32 count = ROOT ? space.table.rows : space.listed[child];
      const u32 batches = (count + BATCH_ROWS - 1) / BATCH_ROWS, end = batches * (range + 1) >> range_bits;
      u32 batch = (batches * range >> range_bits) + to_skip;
      for (; batch < end; batch += gridDim.y)
        visit_child<ROOT>(space, child, space.lists[child], count, batch * BATCH_ROWS,
                          min((batch + 1) * BATCH_ROWS, count), visit);
      to_skip = batch - end;
    }
}

template <bool ROOT>
INLINE void build_from_host_rows(const Workspace& space, int range_bits, bool is_shared) {
  extern __shared__ __align__(16) u32 tile[];
  clear_words(tile, TILE_WORDS);
  await_inputs();
  for_each_batch<ROOT>(space, range_bits, [&](const Span& span) {
    Batch batch;
    fetch<ROOT>(space, span, is_shared, batch);
    add_batch<ROOT>(space, tile, batch, span.target);
  });
}

// With `is_shared`, the page holds the rows of a view's whole table.
KERNEL __launch_bounds__(THREADS, 1) root_from_host_rows(Workspace space, int range_bits, int is_shared) {
  build_from_host_rows<true>(of_this_tree(space), range_bits, is_shared);
}

KERNEL __launch_bounds__(THREADS, 1) children_from_host_rows(Workspace space, int range_bits, int is_shared) {
  build_from_host_rows<false>(of_this_tree(space), range_bits, is_shared);
}
