// Where the scores of one class stand among another's: the ROC and precision-recall curves.
#include "common/elementary.cuh"
#include "common/exact.cuh"
#include "losses/targets.cuh"

constexpr int DIGITS = 256, SORT_WARPS = 32, SORT_THREADS = 32 * SORT_WARPS;

INLINE u32 lanes_below() { return (1u << lane_index()) - 1; }

KERNEL list_class(Targets targets, double label, int* listed, int* rows) {
  for (i64 first = grid_thread() - lane_index(); first < targets.count; first += grid_threads()) {
    i64 row = first + lane_index();
    bool belongs = row < targets.count && targets.labels[row] == label;
    u32 members = __ballot_sync(ALL_LANES, belongs);
    int start = lane_index() == 0 && members ? atomicAdd(listed, __popc(members)) : 0;
    start = __shfl_sync(ALL_LANES, start, 0);
    if (belongs) rows[start + __popc(members & lanes_below())] = row;
  }
}

KERNEL write_keys(const double* scores, int trees, i64 stride, const double* coefficients, const int* rows,
                  i64 count, i64* keys) {
  for (i64 at = grid_thread(); at < count; at += grid_threads()) {
    double combined = 0.0;
    for (int tree = 0; tree < trees; tree++)
      if (coefficients[tree] != 0.0) combined += coefficients[tree] * scores[tree * stride + rows[at]];
    keys[at] = ordered(combined);
  }
}

KERNEL gather_units(const i64* units, const int* rows, i64 count, i64* gathered) {
  for (i64 at = grid_thread(); at < count; at += grid_threads()) gathered[at] = units[rows[at]];
}

KERNEL sum_units(const i64* units, const int* rows, i64 count, i64* total) {
  i64 sum = 0;
  for (i64 at = grid_thread(); at < count; at += grid_threads()) sum += units[rows[at]];
  sum = warp_sum(sum);
  if (lane_index() == 0) atomic_add(total, sum);
}

// A radix sort from the lowest byte up. Each warp of the grid owns one stretch of the keys.

struct Stretch {
  i64 start, stop;

  INLINE explicit Stretch(i64 count) {
    i64 length = 32 * ((count + grid_threads() - 1) / grid_threads());
    start = min(count, grid_thread() / 32 * length), stop = min(count, start + length);
  }
};

INLINE int digit_of(i64 key, int shift) { return (key ^ LOWEST_KEY) >> shift & (DIGITS - 1); }

INLINE void count_stretch(const i64* keys, Stretch own, int shift, u32* counts) {
#pragma unroll 4
  for (i64 at = own.start + lane_index(); at < own.stop; at += 32)
    atomicAdd(counts + digit_of(keys[at], shift), 1);
}

KERNEL __launch_bounds__(SORT_THREADS) count_bytes(const i64* keys, i64 count, int shift, u32* block_counts) {
  __shared__ u32 counts[DIGITS];
  if (threadIdx.x < DIGITS) counts[threadIdx.x] = 0;
  __syncthreads();
  count_stretch(keys, Stretch(count), shift, counts);
  __syncthreads();
  if (threadIdx.x < DIGITS) block_counts[blockIdx.x * DIGITS + threadIdx.x] = counts[threadIdx.x];
}

// Turns each warp's count of each digit into the place of its first key with that digit.
INLINE void find_places(const u32* block_counts, u32 (*places)[DIGITS]) {
  __shared__ u32 in_all_blocks[DIGITS], in_earlier_blocks[DIGITS], scratch[32];
  if (threadIdx.x < DIGITS) in_all_blocks[threadIdx.x] = in_earlier_blocks[threadIdx.x] = 0;
  u32 digit = threadIdx.x % DIGITS, all = 0, earlier = 0, total;
#pragma unroll 8
  for (u32 block = threadIdx.x / DIGITS; block < gridDim.x; block += SORT_THREADS / DIGITS) {
    u32 count = block_counts[block * DIGITS + digit];
    all += count, earlier += block < blockIdx.x ? count : 0;
  }
  __syncthreads();
  atomicAdd(in_all_blocks + digit, all), atomicAdd(in_earlier_blocks + digit, earlier);
  __syncthreads();
  u32 place = block_sum_below(threadIdx.x < DIGITS ? in_all_blocks[digit] : 0, scratch, total);
  place += in_earlier_blocks[digit];
  for (int warp = 0; threadIdx.x < DIGITS && warp < SORT_WARPS; warp++) {
    u32 count = places[warp][digit];
    places[warp][digit] = place, place += count;
  }
  __syncthreads();
}

KERNEL __launch_bounds__(SORT_THREADS)
    move_by_byte(const i64* __restrict__ keys, const i64* __restrict__ units, i64 count, int shift,
                 const u32* block_counts, i64* __restrict__ moved_keys, i64* __restrict__ moved_units) {
  __shared__ u32 places[SORT_WARPS][DIGITS];
  u32* own_places = places[warp_index()];
  Stretch own(count);
  for (int digit = lane_index(); digit < DIGITS; digit += 32) own_places[digit] = 0;
  __syncwarp();
  count_stretch(keys, own, shift, own_places);
  find_places(block_counts, places);
  for (i64 first = own.start; first < own.stop; first += 32) {
    i64 at = first + lane_index(), key = at < own.stop ? keys[at] : 0;
    int digit = digit_of(key, shift);
    u32 alike = __ballot_sync(ALL_LANES, at < own.stop);
    for (int bit = 1; bit < DIGITS; bit *= 2) {
      u32 with_bit = __ballot_sync(ALL_LANES, digit & bit);
      alike &= digit & bit ? with_bit : ~with_bit;
    }
    u32 place = own_places[digit] + __popc(alike & lanes_below());
    __syncwarp();
    if (at < own.stop) {
      if (alike >> lane_index() == 1) own_places[digit] = place + 1;
      moved_keys[place] = key;
      if (units) moved_units[place] = units[at];
    }
    __syncwarp();
  }
}

// Running sums in two steps, over the same stretches.

INLINE i64 sum_stretch(const i64* units, Stretch own) {
  i64 sum = 0;
  for (i64 at = own.start + lane_index(); at < own.stop; at += 32) sum += units[at];
  return warp_sum(sum);
}

KERNEL __launch_bounds__(SORT_THREADS) sum_stretches(const i64* units, i64 count, i64* sums) {
  i64 sum = sum_stretch(units, Stretch(count));
  if (lane_index() == 0) sums[grid_thread() / 32] = sum;
}

KERNEL __launch_bounds__(SORT_THREADS) accumulate(const i64* sums, i64 count, i64* units) {
  __shared__ i64 scratch[32];
  i64 part = 0, before;
  for (int warp = threadIdx.x; warp < blockIdx.x * SORT_WARPS; warp += SORT_THREADS) part += sums[warp];
  block_sum_below(part, scratch, before);
  before += warp_sum(lane_index() < warp_index() ? sums[blockIdx.x * SORT_WARPS + lane_index()] : 0);
  Stretch own(count);
  for (i64 first = own.start; first < own.stop; first += 32) {
    i64 at = first + lane_index(), through = before + warp_running_sum(at < own.stop ? units[at] : 0);
    if (at < own.stop) units[at] = through;
    before = __shfl_sync(ALL_LANES, through, 31);
  }
}

// The number of sorted keys below `key`, which is known to be at least `low`.
INLINE u32 count_below(const i64* __restrict__ keys, u32 low, u32 high, i64 key) {
  while (low < high) {
    u32 middle = (low + high) / 2;
    if (keys[middle] < key) low = middle + 1;
    else high = middle;
  }
  return low;
}

KERNEL weigh(const i64* __restrict__ keys, const i64* running_units, i64 count, const i64* probes,
             i64 probe_count, int with_ties, i64* weights_below) {
  auto weight_before = [=](u32 place) { return running_units && place ? running_units[place - 1] : place; };
  for (i64 at = grid_thread(); at < probe_count; at += grid_threads()) {
    i64 key = probes[at];
    u32 below = count_below(keys, 0, count, key), through = below;
    if (with_ties && below < count && keys[below] == key) through = count_below(keys, below, count, key + 1);
    weights_below[at] = weight_before(below) + weight_before(through);
  }
}

KERNEL add_wins(const int* rows, const i64* units, i64 count, const i64* weights_below, i64* total) {
  ExactSum sum(total);
  for (i64 at = grid_thread(); at < count; at += grid_threads())
    sum.add((double)weights_below[at] * (units ? (double)units[rows[at]] : 1.0));
  sum.finish();
}

KERNEL add_precisions(const int* rows, const i64* units, i64 count, const i64* among_negatives,
                      const i64* among_positives, i64 negative_weight, i64 positive_weight, i64* total) {
  ExactSum sum(total);
  for (i64 at = grid_thread(); at < count; at += grid_threads()) {
    i64 wrong = 2 * negative_weight - among_negatives[at], right = 2 * positive_weight - among_positives[at];
    sum.add((double)right / (double)max(right + wrong, 1ll) * (units ? (double)units[rows[at]] : 1.0));
  }
  sum.finish();
}
