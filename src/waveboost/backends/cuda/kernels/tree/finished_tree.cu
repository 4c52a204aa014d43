// Writing out a finished tree: its splits, its leaves and their values.
#include "tree/formulas.cuh"
#include "tree/replay.cuh"

INLINE void record_split(const Workspace& space, int id, const Node& node) {
  const Scale& scale = space.state->scale;
  const int left = space.links[id].left;
  space.grown.splits[space.numbers[id]] = {node.best.feature,
                                           node.best.threshold,
                                           node.best.default_left,
                                           space.numbers[left],
                                           space.numbers[left + 1],
                                           node.depth,
                                           space.floors[id],
                                           node.position,
                                           node.rows,
                                           true_gain(space.rules, scale, node),
                                           node.output,
                                           node.hessian * scale.hessian_unit};
}

// From sums of 31 bits or more, whatever the histograms held.
INLINE void record_leaf(const Workspace& space, int id, const Node& node) {
  const Scale& scale = space.state->scale;
  const int leaf = ~space.numbers[id];
  const i64* sums = space.leaf_sums + 3 * leaf;
  const double extra = 1 << scale.extra_bits, gradient = sums[0] / (extra * scale.gradient_factor),
               hessian = sums[1] / (extra * scale.hessian_factor);
  const double value =
      id ? leaf_value(space.rules, gradient, hessian, node.l2, sums[2], space.nodes[node.parent].output) : 0;
  space.grown.values[leaf] = space.rules.loose_bounds ? value : clipped(value, node.lower, node.upper);
  space.grown.leaves[leaf] = {node.position, sums[2], hessian};
}

INLINE void record_category_sets(const Workspace& space, int nodes) {
  const u32 words = space.rules.set_words;
  for (u32 at = grid_thread(); at < nodes * words; at += grid_threads()) {
    const u32 id = at / words, number = space.numbers[id], word = space.sets[at];
    if (space.popped[id]) space.grown.sets[number * words + at % words] = word;
  }
}

// It also readies the next tree: it clears the root, and guesses the `Round`, so that the host seldom has to
// write one.
KERNEL record_tree(Workspace first_tree) {
  const Workspace space = of_this_tree(first_tree);
  await_inputs();
  const int nodes = space.state->nodes;
  for (int id = grid_thread(); id < nodes; id += grid_threads()) {
    if (space.popped[id]) record_split(space, id, space.nodes[id]);
    else if (is_leaf(space, id)) record_leaf(space, id, space.nodes[id]);
  }
  if (space.rules.set_words) record_category_sets(space, nodes);
  if (grid_thread() == 0) {
    space.nodes[0].gradient = space.nodes[0].hessian = 0;
    space.listed[0] = 0;
  }
  if (grid_thread() == 0 && blockIdx.z == 0) {
    space.round->number++;
    space.round->host_slot = (space.round->host_slot + 1) % space.host_slots;
  }
}
