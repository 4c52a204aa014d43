// The steps of a radix select, for many groups of rows at once. interface/selection.py describes them.
#include "common/elementary.cuh"
#include "losses/targets.cuh"

constexpr int SLOT_BITS = 11, SLOTS = 1 << SLOT_BITS, ROWS_AT_ONCE = 4;

struct Search {
  u64 key;
  i64 remaining, total;
};

KERNEL write_residuals(Targets targets, const double* scores, u64* keys) {
  for (i64 row = grid_thread(); row < targets.count; row += grid_threads())
    keys[row] = ordered(targets.labels[row] - (scores ? scores[row] : 0.0)) ^ LOWEST_KEY;
}

// Calls visit(row, key, group) for the rows that have a group, with several loads in flight.
template <typename Visit>
INLINE void for_grouped_rows(const u64* keys, const int* groups, i64 count, Visit visit) {
  for (i64 first = grid_thread(); first < count; first += ROWS_AT_ONCE * grid_threads()) {
    u64 key[ROWS_AT_ONCE];
    int group[ROWS_AT_ONCE];
#pragma unroll
    for (int at = 0; at < ROWS_AT_ONCE; at++) {
      i64 row = first + at * grid_threads();
      key[at] = row < count ? keys[row] : 0;
      group[at] = row >= count ? -1 : groups ? groups[row] : 0;
    }
#pragma unroll
    for (int at = 0; at < ROWS_AT_ONCE; at++)
      if (group[at] >= 0) visit(first + at * grid_threads(), key[at], group[at]);
  }
}

// Leading digits crowd into few counts. The first count to hash to a slot of shared memory takes it,
// and is added up there in two halves, since only 32-bit shared atomics are fast.
KERNEL count_digits(const u64* keys, const int* groups, const i64* units, i64 count,
                    const Search* __restrict__ search, int shift, int digits, i64* counts) {
  __shared__ int owner[SLOTS];
  __shared__ u32 low[SLOTS], high[SLOTS];
  for (int slot = threadIdx.x; slot < SLOTS; slot += blockDim.x) owner[slot] = -1, low[slot] = high[slot] = 0;
  __syncthreads();
  for_grouped_rows(keys, groups, count, [&](i64 row, u64 key, int group) {
    // The search's lower digits are still zero, so only a key that starts like it leaves a digit.
    u64 digit = (key ^ search[group].key) >> shift;
    if (digit >= digits) return;
    u64 weight = units ? units[row] : 1;
    int cell = group * digits + digit, slot = cell * 2654435761u >> (32 - SLOT_BITS), holder = owner[slot];
    if (holder < 0) holder = atomicCAS(owner + slot, -1, cell);
    if (holder >= 0 && holder != cell) return atomic_add(counts + cell, weight);
    u32 before = atomicAdd(low + slot, (u32)weight), carry = (weight + before) >> 32;
    if (carry) atomicAdd(high + slot, carry);
  });
  __syncthreads();
  for (int slot = threadIdx.x; slot < SLOTS; slot += blockDim.x)
    if (owner[slot] >= 0) atomic_add(counts + owner[slot], (u64)high[slot] << 32 | low[slot]);
}

INLINE i64 goal_of(i64 total, double alpha, i64 offset) {
  return min((i64)(alpha * (double)(total - offset)) + offset, total - 1);
}

// A block for each group, with a thread for each digit and at least a warp.
KERNEL choose_digits(i64* counts, int digits, int shift, int is_first, double alpha, i64 offset,
                     Search* search) {
  __shared__ i64 scratch[32];
  Search before = search[blockIdx.x];
  i64 weight = threadIdx.x < digits ? counts[blockIdx.x * digits + threadIdx.x] : 0, total;
  i64 below = block_sum_below(weight, scratch, total);
  if (is_first) before = {0, goal_of(total, alpha, offset), total};
  i64 remaining = before.remaining - below;
  if (remaining >= 0 && remaining < weight)
    search[blockIdx.x] = {before.key | (u64)threadIdx.x << shift, remaining, before.total};
  if (weight) counts[blockIdx.x * digits + threadIdx.x] = 0;
}

// The first groups' maxima are found in shared memory, where few rows raise them for long.
KERNEL find_neighbours(const u64* keys, const int* groups, const i64* units, i64 count,
                       const Search* __restrict__ search, i64* neighbours) {
  __shared__ i64 highest[SLOTS];
  for (int cell = threadIdx.x; cell < SLOTS; cell += blockDim.x) highest[cell] = LOWEST_KEY;
  __syncthreads();
  for_grouped_rows(keys, groups, count, [&](i64 row, u64 key, int group) {
    u64 found = search[group].key;
    i64 weight = key > found ? 0 : units ? units[row] : 1;
    if (!weight) return;
    int cell = 2 * group + (key == found);
    i64 value = key == found ? weight : (i64)key ^ LOWEST_KEY;
    if (cell >= SLOTS) atomicMax(neighbours + cell, value);
    else if (value > highest[cell]) atomicMax(highest + cell, value);
  });
  __syncthreads();
  for (int cell = threadIdx.x; cell < SLOTS; cell += blockDim.x)
    if (highest[cell] != LOWEST_KEY) atomicMax(neighbours + cell, highest[cell]);
}

KERNEL write_quantiles(const Search* search, const i64* neighbours, i64 groups, double alpha, i64 offset,
                       double unit, double* values) {
  i64 group = grid_thread();
  if (group >= groups || search[group].total == 0) return;
  i64 remaining = search[group].remaining, total = search[group].total, heaviest = neighbours[2 * group + 1];
  i64 below = goal_of(total, alpha, offset) - remaining;
  double value = from_ordered(search[group].key ^ LOWEST_KEY);
  bool at_end = offset == 0 && below + heaviest == total;
  if (below > 0 && remaining < heaviest && !at_end) {
    double previous = from_ordered(neighbours[2 * group]);
    double progress = (alpha * (double)(total - offset) - (double)(below - offset)) / (double)heaviest;
    value = (double)heaviest >= unit ? previous + progress * (value - previous) : previous;
  }
  values[group] = value;
}
