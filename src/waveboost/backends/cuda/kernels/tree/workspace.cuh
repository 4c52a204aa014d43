// Finding one tree's part of the workspace, and reading and writing its histograms.
#pragma once
#include "tree/records.cuh"

enum Source { NO_HISTOGRAM, BUILT, SUBTRACTED };

constexpr int MAX_JOBS = 512;
constexpr u16 NO_JOB = MAX_JOBS;
constexpr int SHORT_PLACES = 8192;   // up to this many nodes, a row's place takes 16 bits
constexpr int MAX_INT_ROWS = 65535;  // 16-bit values of this many rows sum safely in 32 bits
constexpr int EXPONENTS = 256;
constexpr u64 NO_FLOOR = ~0ull;

// A plan is one block's chain of loads, so what it needs of every node lies apart from the long `Node`.
struct __align__(8) Links {
  int parent;
  int left;  // 0 until it is expanded; the right child follows the left
};

// How a histogram is kept and filled. A compact one has 64 bits a cell, not 128, since its sums are sure to
// fit.
enum Form : u32 {
  FULL,
  COMPACT_IF_FEW,  // by its own rows, which a lone rank knows before it sums them
  COMPACT,
  UNDIVIDED,  // compact, and one block stores each cell, so that it need not be cleared
};

INLINE bool is_compact(Form form, i64 rows) {
  return form >= COMPACT || (form == COMPACT_IF_FEW && rows <= MAX_INT_ROWS);
}

// What it takes to expand a node.
struct __align__(16) Expansion {
  uint2 route;
  u32 own_rows;
  Form form;  // of its children
};

// Where a new node's rows are listed, and where they are summed.
struct __align__(8) List {
  u32 edge;       // a left child's list runs up from here, and a right child's down
  u32 slot : 30;  // in the ring of histograms
  Form form : 2;
};

template <typename T>
INLINE void advance(T*& pointer, i64 bytes) {
  pointer = (T*)((char*)pointer + bytes);
}

template <typename... Pointers>
INLINE void advance_all(i64 bytes, Pointers&... pointers) {
  (advance(pointers, bytes), ...);
}

// Keep the result in a new variable. A kernel that writes to its parameter has all of it copied to local
// memory when compiled for Blackwell.
INLINE Workspace of_this_tree(Workspace space) {
  i64 tree = blockIdx.z;
  space.exponent_counts += tree * 2 * EXPONENTS;
  space.leaf_sums += tree * 3 * (space.rules.max_splits + 1);
  space.status += tree;
  Grown& grown = space.grown;
  advance_all(tree * space.grown_bytes, grown.split_count, grown.splits, grown.values, grown.leaves,
              grown.sets, space.grown_on_host);
  advance_all(tree * space.tree_bytes, space.state, space.nodes, space.links, space.expansions, space.keys,
              space.floors, space.popped, space.waiting, space.numbers, space.job_of_node, space.routes,
              space.sets, space.exhausted, space.built, space.lists, space.listed, space.counted,
              space.winners, space.candidates, space.candidate_sets, space.histograms, space.places,
              space.high_planes, space.list);
  return space;
}

INLINE u32 stored_row(const Table& table, u32 row) {
  return table.stored_rows ? __ldg(table.stored_rows + row) : row;
}

INLINE const State& state_of_tree(const Workspace& first_tree, int tree) {
  return *(const State*)((char*)first_tree.state + tree * first_tree.tree_bytes);
}

INLINE bool is_leaf(const Workspace& space, int id) {
  return !space.popped[id] && (id == 0 || space.popped[space.links[id].parent]);
}

// The in-bag rows of a new node on all ranks. Only a node with a built histogram had its rows counted.
INLINE i64 rows_of_child(const Workspace& space, const Node& node, int child) {
  auto counted = [&](int at) { return space.rank_count > 1 ? space.counted[at] : space.listed[at]; };
  const i64 own = counted(child), sibling = counted(child ^ 1);  // Neither load waits for the node.
  return node.source == BUILT ? own : node.parent_rows - sibling;
}

template <typename Integer>
struct __align__(2 * sizeof(Integer)) Sums {
  Integer gradient, hessian;
  INLINE Sums operator+(Sums other) const { return {gradient + other.gradient, hessian + other.hessian}; }
  INLINE Sums operator-(Sums other) const { return {gradient - other.gradient, hessian - other.hessian}; }
  INLINE Sums operator*(Integer factor) const { return {gradient * factor, hessian * factor}; }
};
typedef Sums<i64> Cell;

// gradient * 2^32 + hessian: linear, so that one 64-bit addition adds both.
INLINE i64 compacted(Cell cell) {
  return (u64)(u32)(cell.gradient + (cell.hessian >> 32)) << 32 | (u32)cell.hessian;
}
INLINE Cell expanded(i64 word) { return {(int)((u32)(word >> 32) + __umulhi(word, 2)), (int)word}; }

// A plane of gradients and a plane of hessians, or one compact plane.
struct Histogram {
  i64* cells;
  i64 plane;
  bool compact;

  INLINE Cell load(int at) const {
    return compact ? expanded(cells[at]) : Cell{cells[at], cells[plane + at]};
  }

  INLINE void store(int at, Cell cell) const {
    if (compact) cells[at] = compacted(cell);
    else {
      cells[at] = cell.gradient;
      cells[plane + at] = cell.hessian;
    }
  }

  INLINE void add(int at, Cell cell) const {
    if (compact) atomic_add(cells + at, compacted(cell));
    else {
      atomic_add(cells + at, cell.gradient);
      atomic_add(cells + plane + at, cell.hessian);
    }
  }
};

INLINE Histogram histogram_in(const Workspace& space, u32 slot, bool compact) {
  return {space.histograms + 2 * slot * space.plane_cells, space.plane_cells, compact};
}

INLINE Histogram built_histogram(const Workspace& space, int child) {
  const List list = space.lists[child];
  return histogram_in(space, list.slot, is_compact(list.form, space.listed[child]));
}

// A subtracted histogram is compact only if its sibling's is too.
INLINE bool is_compact(const Workspace& space, const Node& node, int child) {
  const i64 own = space.listed[child], sibling = space.listed[child ^ 1];
  return is_compact(space.lists[child].form,
                    node.source == BUILT ? own : max(sibling, node.parent_rows - sibling));
}

INLINE int to_31_bits(float value, float factor) { return __float2int_rn(value * factor); }

// What `to_31_bits` rounded away, in the scale's extra bits. Only the last step rounds.
INLINE Sums<int> remainder_of(float2 pair, const Scale& scale) {
  auto remainder = [&](float scaled) { return to_31_bits(scaled - rintf(scaled), 1 << scale.extra_bits); };
  return {remainder(pair.x * scale.gradient_factor), remainder(pair.y * scale.hessian_factor)};
}

// A 31-bit value is high * 2^16 + low, both signed.
INLINE int low_half(int value) { return (i16)value; }
INLINE int high_half(int value) { return (value + 0x8000) >> 16; }

INLINE u32 plane_of(int gradient, int hessian) { return (u32)gradient << 16 | hessian & 0xffff; }
INLINE int gradient_in(u32 plane) { return (int)plane >> 16; }
INLINE int hessian_in(u32 plane) { return (i16)plane; }

template <typename Place>
constexpr u32 OUT_OF_BAG = 1u << (8 * sizeof(Place) - 1);
