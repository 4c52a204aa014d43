// Lays a sample out by feature, and sorts each feature's values. Twin of the NumPy calls in cpu/edges.py.
#include "common/common.cuh"

constexpr int TILE = 32;

// Puts a dense chunk into its place in `columns` [features][column_length].
template <typename Value>
INLINE void copy_columns(const Value* __restrict__ values, i64 row_stride, i64 feature_stride, i64 rows,
                         i64 features, i64 column_length, i64 first_row, Value* __restrict__ columns) {
  __shared__ Value tile[TILE][TILE + 1];
  const i64 across = (features + TILE - 1) / TILE, down = (rows + TILE - 1) / TILE;
  const int lane = lane_index(), warps = blockDim.x / 32;
  for (i64 at = blockIdx.x; at < across * down; at += gridDim.x) {
    const i64 top = at / across * TILE, left = at % across * TILE;
    for (int line = warp_index(); line < TILE; line += warps) {
      const int row = row_stride == 1 ? lane : line, feature = row_stride == 1 ? line : lane;
      if (top + row < rows && left + feature < features)
        tile[feature][row] = values[(top + row) * row_stride + (left + feature) * feature_stride];
    }
    __syncthreads();
    for (int feature = warp_index(); feature < TILE; feature += warps)
      if (top + lane < rows && left + feature < features)
        columns[(left + feature) * column_length + first_row + top + lane] = tile[feature][lane];
    __syncthreads();
  }
}

constexpr int DIGITS = 256, SORT_WARPS = 16, KEYS_PER_THREAD = 8;

// One byte of an integer that orders floats as numbers, with every NaN last.
template <typename Bits>
INLINE int digit_of(Bits bits, int shift) {
  constexpr Bits SIGN = Bits(1) << (8 * sizeof(Bits) - 1);
  constexpr Bits INFINITE = sizeof(Bits) == 4 ? Bits(0x7f800000u) : Bits(0x7ff0000000000000ull);
  const Bits key = (bits & ~SIGN) > INFINITE ? ~Bits(0) : bits & SIGN ? ~bits : bits | SIGN;
  return key >> shift & (DIGITS - 1);
}

INLINE u32 lanes_with_digit(int digit, bool present) {
  u32 lanes = __ballot_sync(ALL_LANES, present);
#pragma unroll
  for (int bit = 1; bit < DIGITS; bit *= 2) {
    const u32 with_bit = __ballot_sync(ALL_LANES, digit & bit);
    lanes &= digit & bit ? with_bit : ~with_bit;
  }
  return lanes;
}

// One stable pass of a radix sort, by a whole block. It moves a tile at a time, so that writes land on few
// cache lines. A warp takes consecutive keys of the tile, and thread d keeps digit d's next place.
template <typename Bits>
INLINE void sort_by_digit(const Bits* from, Bits* to, u32 count, int shift) {
  __shared__ u32 places[SORT_WARPS][DIGITS];
  __shared__ u32 scratch[32];
  const bool owns_digit = threadIdx.x < DIGITS;
  u32* own_places = places[warp_index()];
  for (int digit = lane_index(); digit < DIGITS; digit += 32) own_places[digit] = 0;
  __syncwarp();
#pragma unroll 4
  for (u32 at = threadIdx.x; at < count; at += blockDim.x)
    atomicAdd(&own_places[digit_of(from[at], shift)], 1u);
  __syncthreads();
  u32 total = 0, all;
  if (owns_digit)
    for (int warp = 0; warp < SORT_WARPS; warp++) total += places[warp][threadIdx.x];
  u32 next_place = block_sum_below(total, scratch, all);

  for (u32 tile = 0; tile < count; tile += blockDim.x * KEYS_PER_THREAD) {
    const u32 first = tile + warp_index() * 32 * KEYS_PER_THREAD, own = first + lane_index();
    Bits keys[KEYS_PER_THREAD];
    u32 ranks[KEYS_PER_THREAD];
#pragma unroll
    for (int step = 0; step < KEYS_PER_THREAD; step++)
      keys[step] = own + 32 * step < count ? from[own + 32 * step] : 0;
    for (int digit = lane_index(); digit < DIGITS; digit += 32) own_places[digit] = 0;
#pragma unroll
    for (int step = 0; step < KEYS_PER_THREAD; step++) {
      if (first + 32 * step >= count) continue;
      __syncwarp();
      const bool present = own + 32 * step < count;
      const int digit = digit_of(keys[step], shift);
      const u32 peers = lanes_with_digit(digit, present), below = peers & ((1u << lane_index()) - 1);
      ranks[step] = own_places[digit] + __popc(below);
      __syncwarp();
      if (present && !below) own_places[digit] += __popc(peers);
    }
    __syncthreads();
    if (owns_digit)
#pragma unroll 4
      for (int warp = 0; warp < SORT_WARPS; warp++) {
        const u32 in_warp = places[warp][threadIdx.x];
        places[warp][threadIdx.x] = next_place;
        next_place += in_warp;
      }
    __syncthreads();
#pragma unroll
    for (int step = 0; step < KEYS_PER_THREAD; step++)
      if (own + 32 * step < count) to[own_places[digit_of(keys[step], shift)] + ranks[step]] = keys[step];
    __syncthreads();
  }
}

template <typename Bits>
INLINE void sort_segments(Bits* values, Bits* scratch, const i64* starts, int segments) {
  for (int segment = blockIdx.x; segment < segments; segment += gridDim.x) {
    const u32 count = starts[segment + 1] - starts[segment];
    if (count < 2) continue;
    Bits *from = values + starts[segment], *to = scratch + starts[segment];
#pragma unroll 1
    for (int shift = 0; shift < 8 * sizeof(Bits); shift += 8) {  // An even count, so it ends in `values`.
      sort_by_digit(from, to, count, shift);
      Bits* sorted = to;
      to = from, from = sorted;
    }
  }
}

KERNEL copy_columns_float32(const float* values, i64 row_stride, i64 feature_stride, i64 rows, i64 features,
                            i64 column_length, i64 first_row, float* columns) {
  copy_columns(values, row_stride, feature_stride, rows, features, column_length, first_row, columns);
}

KERNEL copy_columns_float64(const double* values, i64 row_stride, i64 feature_stride, i64 rows, i64 features,
                            i64 column_length, i64 first_row, double* columns) {
  copy_columns(values, row_stride, feature_stride, rows, features, column_length, first_row, columns);
}

KERNEL __launch_bounds__(32 * SORT_WARPS, 2)
    sort_segments_float32(u32* values, u32* scratch, const i64* starts, int segments) {
  sort_segments(values, scratch, starts, segments);
}

KERNEL __launch_bounds__(32 * SORT_WARPS, 2)
    sort_segments_float64(u64* values, u64* scratch, const i64* starts, int segments) {
  sort_segments(values, scratch, starts, segments);
}
