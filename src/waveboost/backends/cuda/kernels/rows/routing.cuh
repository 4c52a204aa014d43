// Sending rows to their nodes' children. Rows never move: each holds its node's number, and the rows of the
// children that need a histogram are listed, in any order, since integer sums do not care.
#pragma once
#include "tree/children.cuh"

constexpr int THREADS = 256;
constexpr int MOST_QUADS = 2;  // of four neighbouring rows, for each thread
constexpr int COUNTERS = 2 * MAX_JOBS;
constexpr int CLEARED_CELLS = 8 * THREADS;

// The places of four rows, moved as one.
template <typename Place>
struct __align__(4 * sizeof(Place)) Quad {
  u32 words[sizeof(Place)];

  INLINE u32 at(int k) const {
    return sizeof(Place) == 4 ? words[k % sizeof(Place)] : words[k / 2] >> k % 2 * 16 & 0xffff;
  }
  INLINE static Quad of(const u32* places) {
    if constexpr (sizeof(Place) == 4) return {{places[0], places[1], places[2], places[3]}};
    else return {{places[0] | places[1] << 16, places[2] | places[3] << 16}};
  }
};

// A tile's listed rows, sorted by child so that they leave in whole cache lines.
struct __align__(16) Stage {
  uint2 routes[MAX_JOBS + 1];
  // With few children, each has several counters, so that lanes do not queue at one. The last 32 are idle.
  u32 counters[COUNTERS + 32];
  u32 targets[COUNTERS];  // by child: from a position here to a position in the list
  u16 starts[COUNTERS + 32];
  u32 scratch[32];
  uint2 entries[4 * MOST_QUADS * THREADS];  // (counter << 16 | row in the tile, high plane)
};

INLINE void clear_built_histograms(const Workspace& space, int block) {
  const State& state = *space.state;
  const int cells = space.round->cells, chunks = (cells + CLEARED_CELLS - 1) / CLEARED_CELLS;
#pragma unroll 1
  for (int item = block; item < state.lists * chunks; item += gridDim.x) {
    const List list = space.lists[space.built[item / chunks]];
    if (list.form == UNDIVIDED) continue;
    const Histogram histogram = histogram_in(space, list.slot, list.form == COMPACT);
    const int first = item % chunks * CLEARED_CELLS;
#pragma unroll 1
    for (int at = first + 2 * threadIdx.x; at < min(first + CLEARED_CELLS, cells); at += 2 * THREADS)
      for (int plane = 0; plane <= !histogram.compact; plane++)
        *(uint4*)(histogram.cells + plane * histogram.plane + at) = make_uint4(0, 0, 0, 0);
  }
}

// Turns the counters into positions in the stage, clears them, and returns their sum.
INLINE u32 start_stage(Stage& stage) {
  constexpr int OWN = COUNTERS / THREADS;
  u32 counts[OWN], sum = 0, total;
#pragma unroll
  for (int k = 0; k < OWN; k++) {
    sum += counts[k] = stage.counters[OWN * threadIdx.x + k];
    stage.counters[OWN * threadIdx.x + k] = 0;
  }
  u32 below = block_sum_below_once(sum, stage.scratch, total);
#pragma unroll
  for (int k = 0; k < OWN; k++) {
    stage.starts[OWN * threadIdx.x + k] = below;
    below += counts[k];
  }
  if (threadIdx.x == 0) stage.starts[COUNTERS] = total;
  return total;
}

INLINE void reserve_room(const Workspace& space, Stage& stage, int children, int copy_bits) {
#pragma unroll 1
  for (int child = threadIdx.x; child < children; child += THREADS) {
    u32 start = stage.starts[child << copy_bits], count = stage.starts[(child + 1) << copy_bits] - start;
    if (!count) continue;
    u32 edge = space.lists[child].edge, taken = atomicAdd(space.listed + child, count);
    stage.targets[child] = (child & 1 ? edge - taken - count : edge + taken) - start;
  }
}

// Moves a row to its child. Returns its counter << 16 | its turn there. An unlisted row gets an idle counter.
template <typename Place, bool SIMPLE>
INLINE u32 turn_row(const Router<Place, SIMPLE>& router, Stage& stage, u32& place, u32 job, u32 bin,
                    int copy_bits) {
  const uint2 route = router.routes[job];
  const u32 side = router.side_of(route, bin), child = 2 * job + side;
  const bool listed = !(place & OUT_OF_BAG<Place>)&((route.x >> side & LISTS_LEFT) != 0);
  const u32 counter =
      listed ? child << copy_bits | lane_index() & ((1 << copy_bits) - 1) : COUNTERS + lane_index();
  place = job == NO_JOB ? place : place & OUT_OF_BAG<Place> | router.first_child + child;
  return counter << 16 | atomicAdd(stage.counters + counter, 1) & 0xffff;
}

INLINE void write_list(const Workspace& space, const Stage& stage, u32 tile_start, u32 total, int copy_bits) {
#pragma unroll 1
  for (u32 at = threadIdx.x; at < total; at += THREADS) {
    const uint2 entry = stage.entries[at];
    space.list[stage.targets[entry.x >> 16 >> copy_bits] + at] =
        make_uint2(tile_start + (entry.x & 0xffff), entry.y);
  }
}

// So that a view's bins wait for one trip to memory, and not two.
INLINE void prefetch_stored_rows(const Table& table, u32 tile_start) {
  const u32 row = tile_start + 4 * MOST_QUADS * threadIdx.x;
  if (row < table.rows) prefetch(table.stored_rows + row);
}

template <typename Place, bool SIMPLE, bool VIEW, int QUADS>
INLINE void route_tiles(const Workspace& space, Stage& stage, u16* shared_jobs) {
  constexpr int TILE_ROWS = 4 * QUADS * THREADS;
  const u32 rows = space.table.rows, step = gridDim.x * TILE_ROWS;
  u32 tile_start = blockIdx.x * TILE_ROWS;
  if (tile_start >= rows) return;
  // Places and planes are padded to whole tiles.
  Quad<Place>* own_quads = (Quad<Place>*)space.places + tile_start / 4 + threadIdx.x;
#pragma unroll
  for (int k = 0; k < COUNTERS / THREADS; k++) stage.counters[k * THREADS + threadIdx.x] = 0;
  if (VIEW) prefetch_stored_rows(space.table, tile_start);
  await_inputs();
  const u32 children = space.state->finished ? 0 : space.state->children;
  Quad<Place> coming[QUADS];
#pragma unroll
  for (int quad = 0; quad < QUADS; quad++) coming[quad] = own_quads[quad * THREADS];
  const Router<Place, SIMPLE> router(space, stage.routes, shared_jobs);
  __syncthreads();
  if (!children) return;
  const int copy_bits = min(5, __clz(children - 1) - __clz(COUNTERS - 1));

  for (; tile_start < rows; tile_start += step, own_quads += step / 4) {
    u32 jobs[QUADS][4], bins[QUADS][4], tickets[QUADS][4];
    uint4 planes[QUADS] = {};
    bool moves[QUADS];
#pragma unroll
    for (int quad = 0; quad < QUADS; quad++) {
      const u32 first_row = tile_start + 4 * (quad * THREADS + threadIdx.x);
      u32 stored[4] = {first_row, first_row + 1, first_row + 2, first_row + 3};
      if (VIEW) find_stored_rows(space.table, stored);
#pragma unroll
      for (int k = 0; k < 4; k++) {
        jobs[quad][k] = router.job_of(coming[quad].at(k));
        bins[quad][k] =
            VIEW ? router.bin_of(jobs[quad][k], stored[k]) : router.bin_of(jobs[quad][k], first_row, k);
      }
      moves[quad] = !(jobs[quad][0] & jobs[quad][1] & jobs[quad][2] & jobs[quad][3] & NO_JOB);
      if (moves[quad]) planes[quad] = __ldg((const uint4*)(space.high_planes + first_row));
    }
    __syncwarp();  // Keeps the compiler from sinking the later loads below the first use.
#pragma unroll
    for (int quad = 0; quad < QUADS; quad++) {
      u32 places[4];
#pragma unroll
      for (int k = 0; k < 4; k++) {
        places[k] = coming[quad].at(k);
        tickets[quad][k] = turn_row(router, stage, places[k], jobs[quad][k], bins[quad][k], copy_bits);
      }
      if (moves[quad]) own_quads[quad * THREADS] = Quad<Place>::of(places);
      if (tile_start + step < rows) coming[quad] = own_quads[step / 4 + quad * THREADS];
    }
    if (VIEW) prefetch_stored_rows(space.table, tile_start + step);
    __syncthreads();
    const u32 total = start_stage(stage);
    __syncthreads();
    reserve_room(space, stage, children, copy_bits);
#pragma unroll
    for (int quad = 0; quad < QUADS; quad++) {
      const u32 words[4] = {planes[quad].x, planes[quad].y, planes[quad].z, planes[quad].w};
#pragma unroll
      for (int k = 0; k < 4; k++) {
        const u32 ticket = tickets[quad][k], at = stage.starts[ticket >> 16] + (ticket & 0xffff);
        const uint2 entry = make_uint2(ticket & ~0xffffu | 4 * (quad * THREADS + threadIdx.x) + k, words[k]);
        if (ticket < COUNTERS << 16) stage.entries[at] = entry;
      }
    }
    __syncthreads();
    write_list(space, stage, tile_start, total, copy_bits);
  }
}

// Dynamic shared memory holds a 16-bit job for each node, if places are short.
template <bool VIEW, int QUADS = MOST_QUADS>
INLINE void route_wave(const Workspace& space) {
  __shared__ Stage stage;
  extern __shared__ __align__(16) u16 shared_jobs[];
  if (is_simple(space)) route_tiles<u16, true, VIEW, QUADS>(space, stage, shared_jobs);
  else if (space.node_capacity <= SHORT_PLACES)
    route_tiles<u16, false, VIEW, QUADS>(space, stage, shared_jobs);
  else route_tiles<u32, false, VIEW, QUADS>(space, stage, shared_jobs);
  await_inputs();  // For the blocks with no rows.
  if (space.state->finished) return;
  // The last blocks go first, since they have the fewest tiles to route.
  const int block = gridDim.x - 1 - blockIdx.x;
  if (warp_index() == 0) make_children(space, block, gridDim.x);
  clear_built_histograms(space, block);
}
