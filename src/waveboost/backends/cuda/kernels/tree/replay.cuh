// Which nodes a best-first queue pops, found by one block without running the queue.
//
// A node's floor is the least key on its path. The queue pops nodes in falling order of floor. Nodes of equal
// floor are a subtree: its top is popped first, and the rest follow by the floors of their paths below it.
#pragma once
#include "tree/workspace.cuh"

constexpr int FEW = 256;  // values that are ranked by comparing each with all the others

// Of equal gains, the leftmost node is popped first.
INLINE u64 key_of(float gain, i64 position) {
  return gain > 0 ? (u64)__float_as_uint(gain) << 33 | (~position & (1ull << 33) - 1) : 0;
}

INLINE float gain_in(u64 key) { return __uint_as_float(key >> 33); }

template <typename Test>
INLINE int count_nodes(int nodes, Test test) {
  int count = 0;
#pragma unroll 1
  for (int first = 0; first < nodes; first += blockDim.x)
    count += __syncthreads_count(first + threadIdx.x < nodes && test(first + threadIdx.x));
  return count;
}

// A search for the `wanted`-th largest of the `members`: the values above zero that share the bits of `mask`
// with `prefix`.
struct Cut {
  u64 prefix, mask;
  int members, wanted;

  INLINE bool has(u64 value) const { return value && (value & mask) == prefix; }
  // Whether exactly the wanted number reach `least`. If not, the search ends among equals.
  INLINE bool is_clean() const { return members == wanted; }
  INLINE u64 least() const { return max(prefix, 1ull); }
};

// One step of radix selection.
INLINE Cut fix_next_byte(Cut cut, const u64* values, int count) {
  __shared__ __align__(16) int digits[256];
  const int shift = 56 - __popcll(cut.mask);
  __syncthreads();
  for (int at = threadIdx.x; at < 256; at += blockDim.x) digits[at] = 0;
  __syncthreads();
  for (int at = threadIdx.x; at < count; at += blockDim.x)
    if (cut.has(values[at])) atomicAdd(digits + (~values[at] >> shift & 255), 1);
  __syncthreads();
  // Every warp finds the digit for itself, which saves a barrier.
  int running[8], sum = 0;
#pragma unroll
  for (int k = 0; k < 8; k++) running[k] = sum += digits[8 * lane_index() + k];
  const int before = warp_running_sum(sum) - sum;
  int passed = 0, above = 0;
#pragma unroll
  for (int k = 0; k < 8; k++)
    if (before + running[k] < cut.wanted) {
      passed++;
      above = before + running[k];
    }
  const int digit = warp_sum(passed);
  return {cut.prefix | (u64)(255 - digit) << shift, cut.mask | 255ull << shift, digits[digit],
          cut.wanted - warp_max(above)};
}

// Ends the search. A thread ranks one member: a block has a thread for each node, or more than FEW.
INLINE Cut rank_the_few(Cut cut, const u64* values, int count) {
  __shared__ __align__(16) u64 few[FEW];
  __shared__ int gathered;
  __shared__ int last;  // of the wanted members: how many lie above it << 16 | its place
  if (threadIdx.x == 0) gathered = last = 0;
  __syncthreads();
  for (int at = threadIdx.x; at < count; at += blockDim.x)
    if (cut.has(values[at])) few[atomicAdd(&gathered, 1)] = values[at];
  __syncthreads();
  const u64 own = threadIdx.x < cut.members ? few[threadIdx.x] : 0;
  int above = 0;
  if (own)
#pragma unroll 8
    for (int other = 0; other < cut.members; other++) above += few[other] > own;
  const int last_of_warp = warp_max(own && above < cut.wanted ? above << 16 | (int)threadIdx.x : 0);
  if (lane_index() == 0) atomicMax(&last, last_of_warp);
  __syncthreads();
  const u64 least = few[last & 0xffff];
  const int wanted = cut.wanted - (last >> 16);
  return {least, ~0ull, __syncthreads_count(own == least), wanted};
}

// `members` of the values are above zero, and at least that many are wanted.
__device__ __noinline__ Cut cut_largest(const u64* values, int count, int members, int wanted) {
  Cut cut = {0, 0, members, wanted};
  while (!cut.is_clean() && ~cut.mask)
    cut = cut.members > FEW ? fix_next_byte(cut, values, count) : rank_the_few(cut, values, count);
  return cut;
}

// Pops the nodes above a floor that several share, and the top of those. The rest get, in `waiting`, the
// floors of their paths below the top.
INLINE void pop_down_to(const Workspace& space, int nodes, const u64* floors, u64 shared_floor) {
  __shared__ int top;
  if (threadIdx.x == 0) top = nodes;
  __syncthreads();
  for (int node = threadIdx.x; node < nodes; node += blockDim.x)
    if (floors[node] == shared_floor) atomicMin(&top, node);
  __syncthreads();
  for (int node = threadIdx.x; node < nodes; node += blockDim.x) {
    const bool below = floors[node] == shared_floor && node != top;
    if (floors[node] > shared_floor || node == top) space.popped[node] = true;
    u64 floor = below ? NO_FLOOR : 0;
    for (int above = node; below && above != top; above = space.links[above].parent)
      floor = min(floor, space.keys[above]);
    space.waiting[node] = floor;
  }
  __syncthreads();
}

// Marks in `popped` the first `pops` nodes that the queue pops, of the more that can split. A thread may read
// the marks of its own nodes at once.
INLINE void replay(const Workspace& space, int nodes, int splittable, int pops) {
  for (int node = threadIdx.x; node < nodes; node += blockDim.x) space.popped[node] = false;
  for (const u64* floors = space.floors; pops; floors = space.waiting) {
    const Cut cut = cut_largest(floors, nodes, splittable, pops);
    if (cut.is_clean()) {
      for (int node = threadIdx.x; node < nodes; node += blockDim.x)
        if (floors[node] >= cut.least()) space.popped[node] = true;
      return;
    }
    pop_down_to(space, nodes, floors, cut.prefix);
    splittable = cut.members - 1;
    pops = cut.wanted - 1;
  }
}
