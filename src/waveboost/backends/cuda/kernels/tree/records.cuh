// The records of tree growth. Both back ends use them: interface/records.py reads this file into NumPy types.
#pragma once
#include "common/common.cuh"

// The parameters of growth, fixed for the life of a grower.
struct Rules {
  double l1;
  double l2;
  double min_gain;
  double min_hessian;
  double least_lost_hessian;  // of rows too light for a tree's bits, from which it takes more
  double max_step;
  double smoothing;
  double category_l2;
  double category_smoothing;
  u64 rounding_key;
  u64 node_features_key;
  u64 extra_trees_key;
  i64 first_row;  // this rank's, among all rows
  int min_rows;
  int min_group_rows;
  int max_one_hot_bins;
  int max_categories;  // on the left of a split
  int max_splits;
  int max_depth;
  int max_jobs;       // the nodes that one wave may split
  int slots;          // in the pool of histograms, where a GPU gives node i slot i % slots
  int gradient_bits;  // 16, 32, or 0 to choose for each tree
  int plain;          // whether L2 is all that shapes leaf values, so that float32 can rank thresholds
  int extra_trees;
  int loose_bounds;  // whether siblings bound each other by their outputs, and `order_leaves` mends the rest
  int interaction_words;  // in a feature's bit set of interaction groups
  int penalty_depths;     // in the table of monotone penalties
  int set_words;          // in a bit set of category bins
};

// A stored feature. Growth knows features by their position among the stored ones.
struct Feature {
  double gain_factor;
  int column;  // among the byte columns or the short columns
  int bins;
  int missing_bin;  // or -1
  int last_bin;     // the highest bin of numbers
  int zero_bin;
  int category_slot;  // its position among the categorical features, or -1
  int monotone;
};

// A split that every tree makes, if it gains. The root's comes first, and each level's follow in turn.
struct ForcedSplit {
  int feature;
  int bin;   // the threshold, or the one category that goes left
  int left;  // the children's forced splits, or -1
  int right;
};

// How one tree's gradients become integers. Every factor is a power of two.
struct Scale {
  double gradient_unit;  // the value of 1 in a histogram
  double hessian_unit;
  double gain_factor;     // brings gains into the range of float32
  float gradient_factor;  // to 31 bits
  float hessian_factor;
  int wide;        // whether histograms hold all 31 bits, or the top 16
  int extra_bits;  // below those 31, for a tree whose rows differ vastly in weight
  int finite;
};

// The best split of a node on one feature.
struct Candidate {
  i64 left_gradient;
  i64 left_hessian;
  float gain;  // scaled; 0 when there is no split
  int feature;
  int threshold;
  int default_left;
};

struct Node {
  i64 gradient;
  i64 hessian;
  i64 rows;  // in the bag, on all ranks
  i64 parent_rows;
  i64 own_rows;   // in the bag, on this rank
  i64 list_edge;  // where the CPU lists its rows
  i64 position;   // the rows to its left in the tree, which breaks ties between equal gains
  u64 path;       // a hash of the round, the tree and the turns from the root
  double output;
  double lower;  // monotone bounds on the output
  double upper;
  double l2;
  Candidate best;
  int parent;
  int depth;
  int left;     // on the CPU; a GPU has it in `Links`
  int source;   // of its histogram
  int compact;  // whether a GPU keeps each of its cells in 64 bits; set once it is searched
  int parent_compact;
};

// A split of a finished tree. A child is a split, or ~leaf.
struct Split {
  int feature;
  int threshold;
  int default_left;
  int left;
  int right;
  int depth;
  u64 floor;  // the least key on its path, which orders the splits
  i64 position;
  i64 rows;
  double gain;
  double output;
  double weight;
};

struct Leaf {
  i64 position;
  i64 rows;
  double weight;
};

// What the host learns of a tree after each plan.
struct GrowthStatus {
  int finished;
  int waves;
  int lists;  // the histograms that the next wave builds
  int children;
  int nodes;
  int finite;
};

// Where a tree's growth stands. The newest nodes, `children` of them, are the last.
struct State {
  Scale scale;
  double cutoff;  // the gain at which the last tree ran out of leaves, or 0
  int rescaled;   // whether the scale differs from the last tree's
  int nodes;
  int children;
  int lists;
  int waves;
  int finished;
};

// What changes from one batch of trees to the next.
struct Round {
  float2* gradients;
  const u8* in_bag;
  double* scores;  // to add the trees to, or null
  double shrinkage;
  int number;
  int first_tree;
  int active_features;
  int node_features;  // how many of them a node may use
  int numeric_count;  // the features that this rank searches
  int categorical_count;
  int cells;
  int host_slot;  // where the host finds this batch's results
};

// score = (score * keep + offset) + leaf value * factor
struct Update {
  double keep;
  double offset;
  double factor;
};

// One set's binned rows, in columns or sparse.
struct Table {
  const Feature* features;
  const u8* byte_columns;
  const u16* short_columns;
  const i64* row_starts;
  const int* entry_features;
  const u16* entry_bins;
  const u32* stored_rows;  // by row: where it lies in the columns; or null if they hold no other rows
  const u32* order;        // by row: its number on this rank; or null if the rows are not sorted
  i64 rows;
  i64 stride;
};

// A finished tree.
struct Grown {
  i64* split_count;
  Split* splits;
  double* values;
  Leaf* leaves;
  u32* sets;
};

struct Links;
struct List;
struct Expansion;

// A GPU's memory for a batch of trees. blockIdx.z is the tree.
struct Workspace {
  Rules rules;
  Table table;
  Round* round;
  const int* first_cells;  // by feature: where its bins start in a histogram, or -1 if it is not active
  const int* ordinals;     // by feature: its position among the active ones
  const int* numeric;
  const int* categorical;
  const int* lane_columns;  // by byte of a packed row: its column, or -1
  const int* lane_cells;    // likewise: its first cell, and its cells or 0 if it is not active
  const int* part_cells;    // where each rank's share of the cells starts
  const u64* interactions;
  const double* penalties;
  u8* packed_rows;
  int row_bytes;
  int stripe_bits;     // a list has 2 to this power of stripes
  int undivided_rows;  // the lists of a node of up to this many rows go to one block each
  int feature_count;
  int category_slots;
  int node_capacity;  // a multiple of 8; the last node never exists, and holds the rows of padding
  int host_slots;     // the batches for which the arrays in host memory have room
  i64 plane_cells;
  // These have a part for each tree, end to end.
  i64* exponent_counts;
  i64* leaf_sums;
  GrowthStatus* status;  // in host memory
  Grown grown;
  u64* grown_on_host;
  i64 grown_bytes;
  // These are the first tree's. The next tree's lie `tree_bytes` further.
  i64 tree_bytes;
  State* state;
  Node* nodes;
  Links* links;           // by node
  Expansion* expansions;  // by node
  u64* keys;  // by node: (gain, position), or 0 if it cannot split; until it is searched, its parent's floor
  u64* floors;   // by node: the least key on its path
  bool* popped;  // by node: whether the last replay reached it
  u64* waiting;  // by node: scratch for choosing a wave
  int* numbers;  // by node: its split, or ~leaf, in the finished tree
  u16* job_of_node;
  uint2* routes;   // by job
  u32* sets;       // by node: the category bins that go left
  u32* exhausted;  // by node: a bit for each feature that had no split there or above
  int* built;      // by list: its child
  List* lists;     // by child
  u32* listed;     // by child: its rows on this rank
  i64* counted;    // by child: its rows on all ranks, when there are several
  u64* winners;    // by child: (gain, feature) of its best candidate
  Candidate* candidates;
  u32* candidate_sets;
  i64* histograms;
  void* places;      // by row: its node, or at the end its leaf; the sign bit means out of the bag
  u32* high_planes;  // by row: gradient and hessian, 16 bits each
  uint2* list;       // (row, high plane)
  int rank_count;
};
