// Pruning a finished tree to its popped nodes, by one block.
#pragma once
#include "tree/replay.cuh"

// Numbers the splits and the leaves. A node below a leaf gets that leaf's number. Returns the splits.
INLINE int number_nodes(const Workspace& space, int nodes) {
  __shared__ i64 scratch[32];
  i64 before = 0, count;  // leaves << 32 | splits
#pragma unroll 1
  for (int first = 0; first < nodes; first += blockDim.x, before += count) {
    const int id = first + threadIdx.x;
    const bool split = id < nodes && space.popped[id], leaf = id < nodes && is_leaf(space, id);
    const i64 number = before + block_sum_below((i64)leaf << 32 | split, scratch, count);
    if (split || leaf) space.numbers[id] = split ? (int)number : ~(int)(number >> 32);
  }
  const int splits = (int)before;
  if (nodes == 2 * splits + 1) return splits;
  __syncthreads();
  for (int id = threadIdx.x; id < nodes; id += blockDim.x) {
    int leaf = id;
    while (!space.popped[leaf] && !is_leaf(space, leaf)) leaf = space.links[leaf].parent;
    if (leaf != id) space.numbers[id] = space.numbers[leaf];
  }
  return splits;
}

// The scaled gain at which the tree ran out of leaves, or 0 if it did not.
INLINE float last_gain(const Workspace& space, int nodes) {
  __shared__ u32 weakest;
  if (threadIdx.x == 0) weakest = ~0u;
  if (!count_nodes(nodes, [&](int node) { return space.floors[node] && !space.popped[node]; })) return 0;
  for (int id = threadIdx.x; id < nodes; id += blockDim.x)
    if (space.popped[id]) atomicMin(&weakest, __float_as_uint(gain_in(space.floors[id])));
  __syncthreads();
  return __uint_as_float(weakest);
}

INLINE void prune(const Workspace& space, State& state) {
  for (int at = threadIdx.x; at < 3 * (space.rules.max_splits + 1); at += blockDim.x) space.leaf_sums[at] = 0;
  const int splits = number_nodes(space, state.nodes);
  if (threadIdx.x == 0) *space.grown.split_count = splits;
  state.cutoff = last_gain(space, state.nodes) / state.scale.gain_factor;
}
