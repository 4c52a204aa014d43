// The pass that turns a tree's gradients into integers.
#pragma once
#include "common/hashing.cuh"
#include "tree/workspace.cuh"

constexpr int THREADS = 256;
constexpr int ROWS_IN_FLIGHT = 4;

INLINE u64 root_path(const Workspace& space) {
  return hash64(space.round->number, space.round->first_tree + blockIdx.z);
}
INLINE int exponent_of(float value) { return __float_as_uint(value) >> 23 & 255; }
INLINE int rounded_at_random(int value, u32 noise) {
  return min((value + (int)(noise & 0x7fff)) >> 15, 32767);
}

// Writes a row's high plane, and returns what it adds to a histogram. The first pass leaves out any extra
// bits.
template <bool FIRST_PASS>
INLINE Cell quantize_row(const Workspace& space, const Scale& scale, u64 key, i64 row, i64 number,
                         float2 pair) {
  int gradient = to_31_bits(pair.x, scale.gradient_factor),
      hessian = to_31_bits(pair.y, scale.hessian_factor);
  if (scale.wide) {
    space.high_planes[row] = plane_of(high_half(gradient), high_half(hessian));
    if (FIRST_PASS || !scale.extra_bits) return {gradient, hessian};
    const Sums<int> remainder = remainder_of(pair, scale);
    return Cell{gradient, hessian} * (1 << scale.extra_bits) + Cell{remainder.gradient, remainder.hessian};
  }
  u64 noise = hash64(key, number);
  gradient = rounded_at_random(gradient, noise);
  hessian = rounded_at_random(hessian, noise >> 32);
  space.high_planes[row] = plane_of(gradient, hessian);
  return {gradient, hessian};
}

INLINE void start_place(const Workspace& space, i64 row, bool in_bag) {
  if (space.node_capacity <= SHORT_PLACES) ((u16*)space.places)[row] = in_bag ? 0 : OUT_OF_BAG<u16>;
  else ((u32*)space.places)[row] = in_bag ? 0 : OUT_OF_BAG<u32>;
}

INLINE void add_to_root(const Workspace& space, Cell sums) {
  __shared__ i64 scratch[32];
  Cell total;
  block_sum_below(sums.gradient, scratch, total.gradient);
  block_sum_below(sums.hessian, scratch, total.hessian);
  if (threadIdx.x) return;
  atomic_add(&space.nodes[0].gradient, total.gradient);
  atomic_add(&space.nodes[0].hessian, total.hessian);
}

// fetch(rows, pairs) gets the gradients of a few rows. Past the end, the first of them is repeated.
template <bool FIRST_PASS, typename Fetch>
INLINE void quantize_rows(const Workspace& space, u32* exponent_counts, Fetch fetch) {
  const i64 rows = space.table.rows;
  const u8* in_bag = space.round->in_bag;
  const Scale scale = space.state->scale;
  const u64 key = hash64(space.rules.rounding_key, root_path(space));
  const RowNumbers numbers = {space.rules.first_row, space.table.order};
  Cell sums = {0, 0};
  for (i64 first = (i64)blockIdx.x * THREADS * ROWS_IN_FLIGHT + threadIdx.x; first < rows;
       first += grid_threads() * ROWS_IN_FLIGHT) {
    float2 pairs[ROWS_IN_FLIGHT];
    i64 own_rows[ROWS_IN_FLIGHT];
    bool kept[ROWS_IN_FLIGHT];
    const int count = min((rows - first + THREADS - 1) / THREADS, (i64)ROWS_IN_FLIGHT);
#pragma unroll
    for (int k = 0; k < ROWS_IN_FLIGHT; k++) {
      own_rows[k] = first + (k < count ? k * THREADS : 0);
      kept[k] = !in_bag || in_bag[own_rows[k]];
      if (numbers.order) prefetch(numbers.order + own_rows[k]);  // There are no registers to hold them.
    }
    fetch(own_rows, pairs);
#pragma unroll
    for (int k = 0; k < ROWS_IN_FLIGHT; k++) {
      i64 row = first + k * THREADS;
      if (k >= count) break;
      sums = sums + quantize_row<FIRST_PASS>(space, scale, key, row, numbers[row],
                                             kept[k] ? pairs[k] : make_float2(0, 0));
      if (FIRST_PASS) start_place(space, row, kept[k]);
      if (FIRST_PASS && kept[k]) {
        atomicAdd(exponent_counts + exponent_of(pairs[k].x), 1);
        atomicAdd(exponent_counts + EXPONENTS + exponent_of(pairs[k].y), 1);
      }
    }
  }
  add_to_root(space, sums);
}

// Counts the gradients' binary exponents. The scale seldom changes between trees, so the same pass
// quantizes with the last tree's.
template <typename Fetch>
INLINE void count_and_quantize(const Workspace& space, Fetch fetch) {
  __shared__ u32 exponent_counts[2 * EXPONENTS];
  for (int at = threadIdx.x; at < 2 * EXPONENTS; at += THREADS) exponent_counts[at] = 0;
  for (i64 at = grid_thread(); at < 2 * space.plane_cells; at += grid_threads()) space.histograms[at] = 0;
  __syncthreads();
  quantize_rows<true>(space, exponent_counts, fetch);
  __syncthreads();
  u32 in_bag = exponent_counts[threadIdx.x];
  for (int at = threadIdx.x; at < 2 * EXPONENTS; at += THREADS)
    if (exponent_counts[at]) atomic_add(space.exponent_counts + at, exponent_counts[at]);
  if (in_bag) atomicAdd(space.listed, in_bag);
}
