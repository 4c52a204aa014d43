// Histograms of byte features, from packed rows. A block sums a group of 32 features in a tile of shared
// memory.
#pragma once
#include "histograms/spans.cuh"

constexpr int TILE_WORDS = 256 * 64;  // [bin][gradients of 32 features, hessians of 32 features]

enum BinSource {
  OWN_ROWS,     // packed rows of just this set
  SHARED_ROWS,  // those of a view's whole table
  COLUMNS,      // none, so that each row is packed as it is read
};

// Where the sums of a wide gradient's low plane lie, in words from those of its high plane.
enum LowSums {
  IN_TURN = 0,       // in the same place, in a later pass
  SECOND_HALF = 16,  // of the tile, which a row of 16 features leaves free
  SECOND_TILE = TILE_WORDS,
};

// The bins of a stored row in 16 lanes from the `first`.
INLINE uint4 gathered_bins(const Workspace& space, int first, u32 row) {
  u32 words[4] = {};
#pragma unroll
  for (int k = 0; k < 16; k++) {
    const int column = __ldg(space.lane_columns + first + k);
    const u8* bin = space.table.byte_columns + (u64)(u32)column * (u32)space.table.stride + row;
    words[k / 4] |= (column < 0 ? 0 : (u32)__ldg(bin)) << k % 4 * 8;
  }
  return make_uint4(words[0], words[1], words[2], words[3]);
}

// A lane adds 16 features of a row. It visits them in its own XOR order, so the 32 lanes of a warp always
// hit 32 different banks, whatever the data.
INLINE void add_row(u32* tile, u32 lane, uint4 bins, u32 plane) {
  u32 turn = lane >> 1, first_bank = (lane & 1) * 16 + turn;
  if (turn & 4) bins = make_uint4(bins.y, bins.x, bins.w, bins.z);
  if (turn & 8) bins = make_uint4(bins.z, bins.w, bins.x, bins.y);
  u32 words[4] = {bins.x, bins.y, bins.z, bins.w}, gradient = gradient_in(plane), hessian = hessian_in(plane);
#pragma unroll
  for (int step = 0; step < 16; step++) {
    u32 selector = 0x5504 | ((step ^ turn) & 3) << 4;  // makes the byte offset, bin << 8 | bank << 2
    u32* cell = (u32*)((char*)tile + __byte_perm(words[step >> 2], (first_bank ^ step) * 4, selector));
    atomicAdd(cell, gradient);
    atomicAdd(cell + 32, hessian);
  }
}

// Two lanes share a row's group of 32 features. A row of 16 has one lane, and the tile holds it twice, unless
// two lanes take a plane each.
//
// While a row is added, the next one's bins and the entry after that are on their way. No load sits under a
// branch, where it would wait for the others: past the end, the last entry is loaded again. The whole block
// calls `free_tile` while the first bins are on their way. A view looks up where a row is stored, which is
// one more load in the chain, so its entries are fetched one step earlier.
template <bool ROOT, BinSource SOURCE, int PLANES, typename FreeTile>
INLINE void add_rows(const Workspace& space, u32* tile, const Span& span, int pass, LowSums low_sums,
                     FreeTile free_tile) {
  const u32 is_full = space.row_bytes > 16, paired = is_full | (low_sums == SECOND_HALF);
  const u32 step = blockDim.x >> paired, lane = held_lane_index();
  constexpr bool VIEW = SOURCE == SHARED_ROWS;
  const int first_lane = 32 * blockIdx.x + 16 * (threadIdx.x & is_full);
  const u8* bytes = space.packed_rows + (u32)first_lane;
  auto entry_of = [&](u32 index) { return entry_at<ROOT>(space, span, min(index, span.end - 1)); };
  auto row_of = [&](uint2 entry) { return VIEW ? __ldg(space.table.stored_rows + entry.x) : entry.x; };
  auto bins_of = [&](u32 row) {
    if constexpr (SOURCE == COLUMNS) return gathered_bins(space, first_lane, stored_row(space.table, row));
    else return __ldg((const uint4*)(bytes + (u64)row * (u32)space.row_bytes));
  };
  const LowPlanes low(space);
  const bool takes_low = PLANES == 2 && (low_sums == SECOND_HALF ? lane & 1 : pass);
  const bool adds_low = takes_low || low_sums == SECOND_TILE;
  auto plane_at = [&](uint2 entry) {
    return PLANES == 4 ? plane_of_entry<ROOT>(space, entry, pass) : entry.y;
  };
  auto pair_at = [&](uint2 entry) { return adds_low ? low.pair_of<ROOT>(entry.x) : make_float2(0, 0); };

  u32 index = span.begin + (threadIdx.x >> paired);
  const uint2 first = entry_of(index);
  uint2 next = entry_of(index + step);
  uint2 later = VIEW ? entry_of(index + 2 * step) : next;
  u32 next_row = row_of(next);
  uint4 bins = bins_of(row_of(first));
  u32 plane = plane_at(first);
  float2 pair = pair_at(first);
  free_tile();
#pragma unroll 1
  for (; index < span.end; index += step) {
    const uint4 next_bins = bins_of(next_row);
    const u32 low_plane = low.plane_of_pair(pair), next_plane = plane_at(next);
    pair = pair_at(next);
    next = VIEW ? later : entry_of(index + 2 * step);
    next_row = row_of(next);
    if (VIEW) later = entry_of(index + 3 * step);
    add_row(tile, lane, bins, takes_low ? low_plane : plane);
    if (low_sums == SECOND_TILE) add_row(tile + SECOND_TILE, lane, bins, low_plane);
    bins = next_bins;
    plane = next_plane;
  }
}

// Describes the sums in the tiles that have not yet been added to a histogram.
struct PendingSums {
  HistogramRef target;
  int shift;   // or -1 if there are none; `LowSums` beside them have no shift
  bool alone;  // whether they are all that the histogram gets
};

template <bool CLEAR>
INLINE void take_words(u32* words, int (&taken)[4]) {
  const int4 read = *(int4*)words;
  if (CLEAR) *(int4*)words = make_int4(0, 0, 0, 0);
  taken[0] = read.x;
  taken[1] = read.y;
  taken[2] = read.z;
  taken[3] = read.w;
}

// Calls emit(cell's number, sums) for the cells of the tiles. A warp takes 16 bins of 8 features at a time: a
// compromise between the banks and the histogram's cache lines.
template <bool CLEAR, bool WIDE, typename Emit>
INLINE void for_each_cell(const Workspace& space, u32* tile, int group, int shift, LowSums low_sums,
                          Emit emit) {
  constexpr int BINS = 16, QUADS = 32 / BINS, WARPS_ACROSS = 8 / QUADS;
  const int first_lane = (warp_index() % WARPS_ACROSS * QUADS + lane_index() % QUADS) * 4;
  const int4* lanes = (const int4*)(space.lane_cells + 2 * (group * 32 + first_lane));
  const int4 low = __ldg(lanes), high = __ldg(lanes + 1);
  const int first_cells[4] = {low.x, low.z, high.x, high.z}, bins[4] = {low.y, low.w, high.y, high.w};
  __syncthreads();
  if (low_sums == SECOND_HALF && first_lane >= 16) return;
#pragma unroll 1
  for (int bin = warp_index() / WARPS_ACROSS * BINS + lane_index() / QUADS; bin < 256;
       bin += blockDim.x / 8) {
    u32* words = tile + bin * 64 + first_lane;
    int gradients[4], hessians[4], low_gradients[4] = {}, low_hessians[4] = {};
    take_words<CLEAR>(words, gradients);
    take_words<CLEAR>(words + 32, hessians);
    if (low_sums != IN_TURN) {
      take_words<CLEAR>(words + low_sums, low_gradients);
      take_words<CLEAR>(words + low_sums + 32, low_hessians);
    }
#pragma unroll
    for (int k = 0; k < 4; k++) {
      const i64 factor = WIDE ? 1ll << shift : 1;
      const Cell cell = {gradients[k] * factor + low_gradients[k], hessians[k] * factor + low_hessians[k]};
      emit(first_cells[k] + bin, cell, bin < bins[k]);
    }
  }
}

// Moves the tiles into the histogram. Each case has a loop of its own, since this is a fifth of a short wave.
template <bool CLEAR, bool WIDE>
INLINE void flush_tiles(const Workspace& space, u32* tile, int group, PendingSums pending, LowSums low_sums) {
  auto flush_as = [&](bool compact) {
    Histogram histogram = pending.target.of(space);
    histogram.compact = compact;
    auto with = [&](auto emit) {
      for_each_cell<CLEAR, WIDE>(space, tile, group, pending.shift, low_sums, emit);
    };
    if (pending.alone)
      with([&](int at, Cell cell, bool exists) {
        if (exists) histogram.store(at, cell);
      });
    else
      with([&](int at, Cell cell, bool exists) {
        if (exists & ((cell.gradient | cell.hessian) != 0)) histogram.add(at, cell);
      });
  };
  if (!WIDE && pending.target.compact) flush_as(true);
  else flush_as(false);
}

template <bool ROOT, BinSource SOURCE, int PLANES>
INLINE void build_in_tiles(const Workspace& space, u32* tile, Assignment assigned, int overhead,
                           LowSums low_sums = IN_TURN) {
  constexpr bool WIDE = PLANES > 1;
  const int passes = low_sums == IN_TURN ? PLANES : 1;
  PendingSums pending = {{}, -1};
  for_each_span<ROOT>(space, assigned, overhead, [&](const Span& span) {
#pragma unroll 1
    for (int pass = 0; pass < passes; pass++) {
      add_rows<ROOT, SOURCE, PLANES>(space, tile, span, pass, low_sums, [&] {
        if (pending.shift >= 0) flush_tiles<true, WIDE>(space, tile, blockIdx.x, pending, low_sums);
        __syncthreads();
      });
      const int shift = PLANES == 4 ? shift_of_plane(space.state->scale, pass) : WIDE && !pass ? 16 : 0;
      pending = {span.target, shift, span.whole && passes == 1 && space.row_bytes > 16};
    }
  });
  if (pending.shift >= 0) flush_tiles<false, WIDE>(space, tile, blockIdx.x, pending, low_sums);
}

template <bool ROOT, BinSource SOURCE>
INLINE void build_tiled(const Workspace& space, int overhead, int tiles) {
  extern __shared__ __align__(16) u32 tile[];
  const Assignment assigned = assign_rows<ROOT>(space, overhead, tile, tiles * TILE_WORDS);
  const int planes = plane_count(space.state->scale);
  const LowSums low_sums = space.row_bytes <= 16 ? SECOND_HALF : tiles == 2 ? SECOND_TILE : IN_TURN;
  if (planes == 1) build_in_tiles<ROOT, SOURCE, 1>(space, tile, assigned, overhead);
  else if (planes == 2) build_in_tiles<ROOT, SOURCE, 2>(space, tile, assigned, overhead, low_sums);
  else build_in_tiles<ROOT, SOURCE, 4>(space, tile, assigned, overhead);
}
