// The passes over the rows once a tree is finished.
#include "tree/children.cuh"
#include "rows/tree_walk.cuh"

constexpr int THREADS = 512;
constexpr int ROWS_IN_FLIGHT = 4;
constexpr int LEAF_WORDS = 5;  // both halves of the gradient and of the hessian, and the rows

// A block's sums for each leaf, in several copies so that lanes seldom meet. Without copies, sums go straight
// to global memory.
struct LeafSums {
  i64* totals;
  u32* words;
  int copies;
  const int* extra_bits;
  bool remainders;  // whether it sums those, or the 31 bits above them and the rows

  INLINE i64 weight() const { return remainders ? 1 : 1ll << *extra_bits; }

  INLINE void add(int leaf, int gradient, int hessian) const {
    if (!copies) {
      atomic_add(totals + 3 * leaf, gradient * weight());
      atomic_add(totals + 3 * leaf + 1, hessian * weight());
      atomic_add(totals + 3 * leaf + 2, !remainders);
      return;
    }
    u32* own = words + leaf * LEAF_WORDS * copies + (lane_index() & copies - 1);
    atomicAdd(own, high_half(gradient));
    atomicAdd(own + copies, low_half(gradient));
    atomicAdd(own + 2 * copies, high_half(hessian));
    atomicAdd(own + 3 * copies, low_half(hessian));
    atomicAdd(own + 4 * copies, !remainders);
  }

  INLINE void clear(int leaves) const {
    for (int at = threadIdx.x; at < leaves * LEAF_WORDS * copies; at += THREADS) words[at] = 0;
  }

  INLINE void flush(int leaves) const {
    for (int at = threadIdx.x; copies && at < 3 * leaves; at += THREADS) {
      const int* own = (int*)words + (at / 3 * LEAF_WORDS + at % 3 * 2) * copies;
      i64 sum = 0;
      for (int turn = 0; turn < copies; turn++) {
        int copy = (turn + threadIdx.x) & copies - 1;
        sum += at % 3 == 2 ? own[copy] : own[copy] * 65536ll + own[copies + copy];
      }
      if (sum) atomic_add(totals + at, at % 3 == 2 ? sum : sum * weight());
    }
  }
};

template <typename Place, bool SIMPLE>
INLINE void sum_rows(const Workspace& space, const LeafSums& sums, uint2* routes, u16* shared_jobs,
                     u32 block_rows) {
  const float2* gradients = space.round->gradients + blockIdx.z * space.table.rows;
  const float gradient_factor = space.state->scale.gradient_factor,
              hessian_factor = space.state->scale.hessian_factor;
  const u32 end = min((i64)(blockIdx.x + 1) * block_rows, space.table.rows);
  const u32 padding = space.node_capacity - 1;
  Place* places = (Place*)space.places;
  u32 first = blockIdx.x * block_rows + threadIdx.x, coming[ROWS_IN_FLIGHT];
  auto fetch_places = [&](u32 from) {
#pragma unroll
    for (int k = 0; k < ROWS_IN_FLIGHT; k++)
      coming[k] = from + k * THREADS < end ? places[from + k * THREADS] : padding;
  };
  fetch_places(first);
  const int first_number = space.numbers[min(threadIdx.x, padding)];
  const Router<Place, SIMPLE> router(space, routes, shared_jobs);
  i16* shared_numbers = (i16*)shared_jobs + space.node_capacity;
  for (int node = threadIdx.x; sizeof(Place) == 2 && node < space.state->nodes; node += THREADS)
    shared_numbers[node] = node < THREADS ? first_number : space.numbers[node];
  __syncthreads();

  for (; first < end; first += ROWS_IN_FLIGHT * THREADS) {
    u32 held[ROWS_IN_FLIGHT];
    float2 pairs[ROWS_IN_FLIGHT];
    u32 jobs[ROWS_IN_FLIGHT], bins[ROWS_IN_FLIGHT], stored[ROWS_IN_FLIGHT];
#pragma unroll
    for (int k = 0; k < ROWS_IN_FLIGHT; k++) stored[k] = first + k * THREADS;
    if (!SIMPLE && space.table.stored_rows) find_stored_rows(space.table, stored);
#pragma unroll
    for (int k = 0; k < ROWS_IN_FLIGHT; k++) {
      held[k] = coming[k];
      jobs[k] = router.job_of(held[k]);
      bins[k] = router.bin_of(jobs[k], stored[k]);
      pairs[k] = __ldcs(gradients + min(first + k * THREADS, end - 1));
    }
    fetch_places(first + ROWS_IN_FLIGHT * THREADS);
#pragma unroll
    for (int k = 0; k < ROWS_IN_FLIGHT; k++) {
      if (first + k * THREADS >= end) break;
      u32 side = router.side_of(routes[jobs[k]], bins[k]);
      int node = jobs[k] == NO_JOB ? held[k] & ~OUT_OF_BAG<Place> : router.first_child + 2 * jobs[k] + side;
      int leaf = ~(sizeof(Place) == 2 ? shared_numbers[node] : space.numbers[node]);
      places[first + k * THREADS] = held[k] & OUT_OF_BAG<Place> | leaf;
      if (held[k] < OUT_OF_BAG<Place>)
        sums.add(leaf, to_31_bits(pairs[k].x, gradient_factor), to_31_bits(pairs[k].y, hessian_factor));
    }
  }
}

// A second pass over the block's rows, which now hold their leaves.
INLINE void sum_remainders(const Workspace& space, const LeafSums& sums, u32 block_rows) {
  const int leaves = space.rules.max_splits + 1;
  const u32 end = min((i64)(blockIdx.x + 1) * block_rows, space.table.rows);
  __syncthreads();
  sums.clear(leaves);
  __syncthreads();
  for (u32 row = blockIdx.x * block_rows + threadIdx.x; row < end; row += THREADS) {
    const Sums<int> remainder =
        remainder_of(space.round->gradients[blockIdx.z * space.table.rows + row], space.state->scale);
    if (const int leaf = place_at(space, row); leaf >= 0)
      sums.add(leaf, remainder.gradient, remainder.hessian);
  }
  __syncthreads();
  sums.flush(leaves);
}

// Routes the last wave, gives each row its leaf, and sums the leaves. A block takes at most MAX_INT_ROWS
// rows, and the last takes none but makes the wave's nodes. Shared memory holds two 16-bit numbers for each
// node if places are short, then the copies of the sums.
KERNEL __launch_bounds__(THREADS, 2) sum_leaves(Workspace first_tree, int block_rows, int copies) {
  __shared__ __align__(16) uint2 routes[MAX_JOBS + 1];
  extern __shared__ __align__(16) u16 shared_jobs[];
  const Workspace space = of_this_tree(first_tree);
  if (blockIdx.x == gridDim.x - 1) {
    await_inputs();
    return make_children(space, uniform_warp_index(), THREADS / 32);
  }
  u32* words = (u32*)shared_jobs + (space.node_capacity <= SHORT_PLACES ? space.node_capacity : 0);
  const int leaves = space.rules.max_splits + 1;
  const int* extra_bits = &space.state->scale.extra_bits;
  const LeafSums sums = {space.leaf_sums, words, copies, extra_bits, false};
  sums.clear(leaves);
  await_inputs();
  if (is_simple(space) && !space.table.stored_rows)
    sum_rows<u16, true>(space, sums, routes, shared_jobs, block_rows);
  else if (space.node_capacity <= SHORT_PLACES)
    sum_rows<u16, false>(space, sums, routes, shared_jobs, block_rows);
  else sum_rows<u32, false>(space, sums, routes, shared_jobs, block_rows);
  __syncthreads();
  sums.flush(leaves);
  if (*extra_bits) sum_remainders(space, {space.leaf_sums, words, copies, extra_bits, true}, block_rows);
}

// Adds a new tree to the training scores, by the leaves that the rows already hold.
INLINE void add_leaf_values(const Workspace& space) {
  const i64 rows = space.table.rows;
  const double factor = space.round->shrinkage;
  if (!space.round->scores) return;
  double* scores = space.round->scores + blockIdx.z * rows;
  for (i64 first = (i64)blockIdx.x * THREADS * ROWS_IN_FLIGHT + threadIdx.x; first < rows;
       first += grid_threads() * ROWS_IN_FLIGHT) {
    int leaves[ROWS_IN_FLIGHT];
    double held[ROWS_IN_FLIGHT];
#pragma unroll
    for (int k = 0; k < ROWS_IN_FLIGHT; k++)
      if (first + k * THREADS < rows) {
        leaves[k] = leaf_at(space, first + k * THREADS);
        held[k] = scores[first + k * THREADS];
      }
#pragma unroll
    for (int k = 0; k < ROWS_IN_FLIGHT; k++)
      if (first + k * THREADS < rows)
        scores[first + k * THREADS] = updated(held[k], __ldg(space.grown.values + leaves[k]), {1, 0, factor});
  }
}

KERNEL __launch_bounds__(THREADS) deliver_trees(Workspace first_tree) {
  const Workspace space = of_this_tree(first_tree);
  await_inputs();
  send_tree(space);
  add_leaf_values(space);
}

KERNEL copy_leaves(Workspace space, int* leaves) {
  for (i64 row = grid_thread(); row < space.table.rows; row += grid_threads())
    leaves[row] = max(place_at(space, row), -1);
}

KERNEL __launch_bounds__(THREADS)
    add_tree(Table table, Grown tree, int splits, int set_words, double* scores, Update update) {
  walk_tree(table, tree, splits, set_words, scores, update, [&](i64, int leaf) { return tree.values[leaf]; });
}

// Adds the batch that was just delivered to another set's scores.
KERNEL __launch_bounds__(THREADS) add_delivered_trees(Workspace first_tree, Table table, double* scores) {
  const Workspace space = of_this_tree(first_tree);
  await_inputs();
  walk_tree(table, space.grown, *space.grown.split_count, space.rules.set_words,
            scores + (space.round->first_tree + blockIdx.z) * table.rows, {1, 0, space.round->shrinkage},
            [&](i64, int leaf) { return space.grown.values[leaf]; });
}

// Sends a metric's sums to the host, in the slot of the batch that was just delivered.
KERNEL send_sums(Workspace space, const i64* sums, int words, i64* slots) {
  await_inputs();
  for (int at = threadIdx.x; at < words; at += blockDim.x)
    slots[(i64)finished_slot(space) * words + at] = sums[at];
}
