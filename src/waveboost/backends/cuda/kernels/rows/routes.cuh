// Which way a row turns at a split.
#pragma once
#include "tree/workspace.cuh"

// A route's first word is a column and these flags. Its second is the number of a category set, or a
// threshold and, above it, the one bin that goes against the threshold.
constexpr u32 COLUMN_MASK = (1u << 26) - 1;
constexpr u32 SHORT_COLUMN = 1u << 26, SPARSE = 1u << 27, CATEGORIES = 1u << 28;
constexpr u32 LISTS_LEFT = 1u << 29, LISTS_RIGHT = 1u << 30, LISTS_BOTH = LISTS_LEFT | LISTS_RIGHT;

INLINE uint2 route_of(const Table& table, int position, int threshold, bool default_left, int set) {
  const Feature feature = table.features[position];
  u32 column =
      table.row_starts ? position | SPARSE : feature.column | (feature.bins > 256 ? SHORT_COLUMN : 0);
  if (feature.category_slot >= 0) return make_uint2(column | CATEGORIES, set);
  bool contrary = feature.missing_bin >= 0 && (feature.missing_bin > threshold) == default_left;
  return make_uint2(column, threshold | (contrary ? feature.missing_bin : 0xffffu) << 16);
}

INLINE u32 sparse_bin(const Table& table, int feature, i64 row) {
  for (i64 low = table.row_starts[row], high = table.row_starts[row + 1]; low < high;) {
    i64 middle = (low + high) / 2;
    int found = table.entry_features[middle];
    if (found == feature) return table.entry_bins[middle];
    if (found < feature) low = middle + 1;
    else high = middle;
  }
  return table.features[feature].zero_bin;
}

// Replaces rows of a view with their stored rows. Those past its end are padding, whose bins nobody reads.
template <int COUNT>
INLINE void find_stored_rows(const Table& table, u32 (&rows)[COUNT]) {
#pragma unroll
  for (int k = 0; k < COUNT; k++) rows[k] = __ldg(table.stored_rows + min(rows[k], (u32)table.rows - 1));
}

// Of a `stored_row`.
INLINE u32 bin_at(const Table& table, u32 source, i64 row) {
  u32 column = source & COLUMN_MASK;
  if (source & SPARSE) return sparse_bin(table, column, row);
  if (source & SHORT_COLUMN) return __ldg(table.short_columns + column * table.stride + row);
  return __ldg(table.byte_columns + column * table.stride + row);
}

INLINE bool above_threshold(uint2 route, u32 bin) {
  return (bin > (route.y & 0xffff)) != (bin == route.y >> 16);
}

INLINE bool goes_right(uint2 route, u32 bin, const u32* sets, int set_words) {
  if (route.x & CATEGORIES) return !(__ldg(sets + (i64)route.y * set_words + bin / 32) >> bin % 32 & 1);
  return above_threshold(route, bin);
}

// Numeric byte columns only, which spares the common case its branches.
INLINE bool is_simple(const Workspace& space) {
  return !space.table.row_starts && !space.table.short_columns && !space.category_slots &&
         space.node_capacity <= SHORT_PLACES;
}

// A wave's routes, in shared memory as far as they fit. Every thread of the block constructs it. Rows that
// stay where they are take the route of NO_JOB, which turns left and lists nothing, so no lane needs a
// branch.
template <typename Place, bool SIMPLE>
struct Router {
  const Workspace& space;
  const u16* job_of_node;
  const uint2* routes;
  u32 first_child;

  // `shared_jobs` has room for every node if places are short. Copying stale entries spares a wait for the
  // state.
  INLINE Router(const Workspace& space, uint2* shared_routes, u16* shared_jobs)
      : space(space),
        job_of_node(sizeof(Place) == 2 ? shared_jobs : space.job_of_node),
        routes(shared_routes) {
    first_child = space.state->nodes - space.state->children;
    // One loop, so that both loads are in flight together. Either array is padded to 16 bytes.
    const int route_chunks = (space.rules.max_jobs + 1) / 2,
              job_chunks = sizeof(Place) == 2 ? space.node_capacity / 8 : 0;
#pragma unroll 1
    for (int at = threadIdx.x; at < max(route_chunks, job_chunks); at += blockDim.x) {
      const uint4 two_routes = ((const uint4*)space.routes)[min(at, route_chunks - 1)];
      if (at < job_chunks) ((uint4*)shared_jobs)[at] = ((const uint4*)space.job_of_node)[at];
      if (at < route_chunks) ((uint4*)shared_routes)[at] = two_routes;
    }
    if (threadIdx.x == 0) shared_routes[NO_JOB] = make_uint2(0, ~0u);
  }

  INLINE u32 job_of(u32 place) const { return job_of_node[place & ~OUT_OF_BAG<Place>]; }

  // The bin that decides the turn of stored row `first_row + later`.
  INLINE u32 bin_of(u32 job, u32 first_row, int later = 0) const {
    const u32 source = routes[job].x;
    if (!SIMPLE) return job == NO_JOB ? 0 : bin_at(space.table, source, first_row + later);
    const u8* bin =
        space.table.byte_columns + first_row + (u64)(source & COLUMN_MASK) * (u32)space.table.stride + later;
    return job == NO_JOB ? 0 : __ldcs(bin);  // Read once, so it should not push the lists out of the cache.
  }

  INLINE u32 side_of(uint2 route, u32 bin) const {
    return SIMPLE ? above_threshold(route, bin) : goes_right(route, bin, space.sets, space.rules.set_words);
  }
};
