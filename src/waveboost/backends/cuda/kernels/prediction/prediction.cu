// Walking rows through a forest.
//
// The time goes to two dependent loads a level: a node, and the row's value for it. So each warp keeps its
// rows in shared memory as [column][lane], where any mix of columns is free of bank conflicts, and each
// thread makes several walks at once. The block brings the trees into shared memory too, a batch at a time,
// unless they are too big for that.
#include "prediction/forest.cuh"

constexpr int TREES_AT_ONCE = 4;

// A tree is a run of 16-byte units: each a `model.forest.NODE`, or as `binned_forest.py` lays them out.
struct Forest {
  const uint4* units;
  const u32* roots;  // [rounds][outputs], and then the number of units
  const int* features;
  const u32* category_sets;
  int rounds, outputs, columns;
  i16 batch_trees;  // in shared memory at a time, or 0
  u16 tree_units;   // the room for each of them
};

// The block's rows, and after them a batch of trees.
INLINE u8* shared_memory() {
  extern __shared__ __align__(16) u8 shared[];
  return shared;
}

// Calls `walk(first, end, locate)` for all rounds of one output, a batch at a time. `locate(round)` is the
// tree. `thread_bytes` of shared memory belong to each thread; unless that is 0, the whole block calls.
template <typename Walk>
INLINE void in_batches(const Forest& forest, int thread_bytes, int output, Walk walk) {
  auto root = [&](int round) { return forest.roots + round * forest.outputs + output; };
  auto in_forest = [&](int round) { return forest.units + __ldg(root(round)); };
  if (!thread_bytes || !forest.batch_trees) return walk(0, forest.rounds, in_forest);
  uint4* batch = (uint4*)(shared_memory() + blockDim.x * thread_bytes);
  for (int first = 0; first < forest.rounds; first += forest.batch_trees) {
    int end = min(first + forest.batch_trees, forest.rounds);
    auto in_batch = [&](int round) { return batch + (round - first) * forest.tree_units; };
    __syncthreads();
    for (int round = first + warp_index(); round < end; round += blockDim.x / 32) {
      int count = __ldg(root(round) + 1) - __ldg(root(round));
      const uint4* tree = in_forest(round);
#pragma unroll 4
      for (int unit = lane_index(); unit < count; unit += 32) in_batch(round)[unit] = __ldg(tree + unit);
    }
    __syncthreads();
    walk(first, end, in_batch);
  }
}

// Binned rows. A thread has the four rows whose bins share a word.

constexpr int ROWS_AT_ONCE = 4;
constexpr u32 COLUMN_BYTES = 32 * ROWS_AT_ONCE, LEAF = 0xff000000u;

// A row is the offset of its first bin in shared memory.
INLINE u32 bin_for(u32 node, u32 row) {
#if __CUDA_ARCH__ >= 610
  u32 offset;  // NVRTC has no `__dp4a` before 12.3.
  asm volatile("dp4a.u32.u32 %0, %1, %2, %3;" : "=r"(offset) : "r"(node), "r"(COLUMN_BYTES << 16), "r"(row));
  return shared_memory()[offset];
#else
  return shared_memory()[(node >> 16 & 0xff) * COLUMN_BYTES + row];
#endif
}

// The offset in its tree of the node that a row goes to. NaN's bin wraps around to 0 where it goes left.
INLINE u32 binned_child(u32 node, u32 row) {
  u32 child = node & 0xfffc;
  if ((bin_for(node, row) + (node & 1)) << 24 > node) child += 4;
  return child;
}

INLINE void add_binned_leaves(const uint4* tree, u32 rows, double (&sums)[ROWS_AT_ONCE]) {
  const uint4 head = *tree;
  u32 offsets[ROWS_AT_ONCE];
#pragma unroll
  for (int row = 0; row < ROWS_AT_ONCE; row++) offsets[row] = binned_child(head.z, rows + row);
#pragma unroll 1
  for (int level = 1; level < head.x; level++) {
    u32 common = LEAF;
#pragma unroll
    for (int row = 0; row < ROWS_AT_ONCE; row++) {
      u32 node = *(const u32*)((const u8*)tree + offsets[row]);
      offsets[row] = binned_child(node, rows + row), common &= node;
    }
    if (common == LEAF) break;
  }
  const u8* values = (const u8*)tree + (int)head.y;
#pragma unroll
  for (int row = 0; row < ROWS_AT_ONCE; row++) sums[row] += *(const double*)(values + 2 * offsets[row]);
}

// `bins` is [columns][rows], with the rows padded to whole words.
KERNEL __launch_bounds__(1024, 1)
    predict_binned(Forest forest, const u32* bins, i64 row_count, double divisor, double* scores) {
  const i64 words = (row_count + ROWS_AT_ONCE - 1) / ROWS_AT_ONCE, first_row = grid_thread() * ROWS_AT_ONCE;
  const u32 rows = warp_index() * forest.columns * COLUMN_BYTES + lane_index() * ROWS_AT_ONCE;
#pragma unroll 8
  for (int column = 0; column < forest.columns; column++)
    *(u32*)(shared_memory() + rows + column * COLUMN_BYTES) =
        __ldg(bins + column * words + min(grid_thread(), words - 1));
  for (int output = 0; output < forest.outputs; output++) {
    double sums[ROWS_AT_ONCE] = {};
    in_batches(forest, ROWS_AT_ONCE * forest.columns, output, [&](int first, int end, auto locate) {
      for (int round = first; round < end; round++) add_binned_leaves(locate(round), rows, sums);
    });
#pragma unroll
    for (int row = 0; row < ROWS_AT_ONCE; row++)
      if (first_row + row < row_count)
        scores[(first_row + row) * forest.outputs + output] = sums[row] / divisor;
  }
}

// Raw rows. A thread has one, and `read` gives its value in a column.

INLINE bool is_split(uint4 node) { return node.w != 0; }
INLINE double number_in(uint4 node) { return __longlong_as_double((i64)((u64)node.y << 32 | node.x)); }

// Fills this warp's part of shared memory, and returns the lane's first value.
INLINE const double* stage_rows(const Forest& forest, const Rows& rows) {
  double* staged = (double*)shared_memory() + warp_index() * forest.columns * 32;
  // Tiles of 8 rows by 4 columns read few cache lines whichever way the table is laid out.
  int tile_row = lane_index() & 7;
  i64 first_row = grid_thread() - lane_index() + tile_row;
#pragma unroll 2
  for (int column = lane_index() >> 3; column < forest.columns; column += 4) {
    int feature = __ldg(forest.features + column);
    double values[4];
#pragma unroll
    for (int tile = 0; tile < 4; tile++)
      values[tile] = rows.value(min(first_row + 8 * tile, rows.count - 1), feature);
#pragma unroll
    for (int tile = 0; tile < 4; tile++) staged[column * 32 + tile_row + 8 * tile] = values[tile];
  }
  __syncwarp();
  return staged + lane_index();
}

// The two loads are guarded one by one. A branch around both would stop the trees from overlapping.
template <typename Read>
INLINE void descend(const Forest& forest, Read read, const uint4* origin, uint4& node) {
  bool moves = is_split(node);
  u32 rule = moves ? node.z : 0;
  double value = moves ? read(rule >> COLUMN_SHIFT) : 0;
  u32 child = node.w + goes_right(value, number_in(node), rule, forest.category_sets);
  if (moves) node = origin[child];
}

// Calls `visit(round, leaf)` for all rounds of one output, in order.
template <typename Read, typename Visit>
INLINE void walk_raw(const Forest& forest, Read read, int thread_bytes, int output, Visit visit) {
  in_batches(forest, thread_bytes, output, [&](int first, int end, auto locate) {
    for (int round = first; round < end; round += TREES_AT_ONCE) {
      const uint4* origins[TREES_AT_ONCE];
      uint4 nodes[TREES_AT_ONCE];
#pragma unroll
      for (int slot = 0; slot < TREES_AT_ONCE; slot++) {
        int own_round = min(round + slot, end - 1);
        const uint4* root = locate(own_round);
        origins[slot] = root - __ldg(forest.roots + own_round * forest.outputs + output), nodes[slot] = *root;
      }
      for (bool moving = true; moving;) {
        moving = false;
#pragma unroll
        for (int slot = 0; slot < TREES_AT_ONCE; slot++) descend(forest, read, origins[slot], nodes[slot]);
#pragma unroll
        for (int slot = 0; slot < TREES_AT_ONCE; slot++) moving |= is_split(nodes[slot]);
      }
#pragma unroll
      for (int slot = 0; slot < TREES_AT_ONCE; slot++)
        if (round + slot < end) visit(round + slot, nodes[slot]);
    }
  });
}

template <typename Read>
INLINE void predict_raw(const Forest& forest, Read read, int thread_bytes, i64 row_count, double divisor,
                        double* scores, int* leaves) {
  const i64 row = grid_thread();
  for (int output = 0; output < forest.outputs; output++)
    if (scores) {
      double sum = 0;
      walk_raw(forest, read, thread_bytes, output, [&](int, uint4 leaf) { sum += number_in(leaf); });
      if (row < row_count) scores[row * forest.outputs + output] = sum / divisor;
    } else {
      walk_raw(forest, read, thread_bytes, output, [&](int round, uint4 leaf) {
        if (row < row_count) leaves[(row * forest.rounds + round) * forest.outputs + output] = leaf.z;
      });
    }
}

// This kernel and the next fill `scores`, or `leaves` if that is null.
KERNEL __launch_bounds__(1024, 1)
    predict_staged(Forest forest, Rows rows, double divisor, double* scores, int* leaves) {
  const double* row = stage_rows(forest, rows);
  auto read = [=](u32 column) { return row[column * 32]; };
  predict_raw(forest, read, 8 * forest.columns, rows.count, divisor, scores, leaves);
}

// For a forest that reads too many features to stage.
KERNEL predict_in_place(Forest forest, Rows rows, double divisor, double* scores, int* leaves) {
  i64 row = grid_thread();
  if (row >= rows.count) return;
  auto read = [&](u32 column) { return rows.value(row, __ldg(forest.features + column)); };
  predict_raw(forest, read, 0, rows.count, divisor, scores, leaves);
}
