// Moving a wave's histograms and best splits to and from the messages between ranks.
#include "tree/formulas.cuh"

// A histogram message is [part][list of any tree][rows, gradient, hessian, `width` gradients, `width`
// hessians].
constexpr int HEADER = 3;

struct Lists {
  int before, room;  // those of the trees before this one, and how many each part of the message can hold
};

INLINE Lists place_lists(const Workspace& first_tree, int room) {
  Lists lists = {0, room};
  for (int tree = 0; tree < blockIdx.z; tree++) lists.before += state_of_tree(first_tree, tree).lists;
  return lists;
}

// Calls visit(entry in the message, child, node, first cell, cells, width) for this block's lists.
template <typename Visit>
INLINE void for_each_list(const Workspace& space, Lists lists, i64* message, int part, int parts,
                          Visit visit) {
  int width = 0;
  for (int other = 0; other < parts; other++)
    width = max(width, space.part_cells[other + 1] - space.part_cells[other]);
  for (int list = blockIdx.y; list < space.state->lists; list += gridDim.y) {
    i64* entry = message + ((i64)part * lists.room + lists.before + list) * (HEADER + 2ll * width);
    int child = space.built[list], id = space.state->nodes - space.state->children + child;
    visit(entry, child, id, space.part_cells[part], space.part_cells[part + 1] - space.part_cells[part],
          width);
  }
}

KERNEL pack_histograms(Workspace first_tree, i64* message, int parts, int room) {
  await_inputs();
  const Lists lists = place_lists(first_tree, room);
  const Workspace space = of_this_tree(first_tree);
  for (int part = 0; part < parts; part++)
    for_each_list(space, lists, message, part, parts,
                  [&](i64* entry, int child, int id, int first, int cells, int width) {
                    const Node& node = space.nodes[id];
                    const Histogram histogram = built_histogram(space, child);
                    if (grid_thread() == 0) {
                      entry[0] = space.listed[child];
                      entry[1] = node.gradient;
                      entry[2] = node.hessian;
                    }
                    for (i64 at = grid_thread(); at < width; at += grid_threads()) {
                      Cell cell = at < cells ? histogram.load(first + at) : Cell{0, 0};
                      entry[HEADER + at] = cell.gradient;
                      entry[HEADER + width + at] = cell.hessian;
                    }
                  });
}

KERNEL unpack_histograms(Workspace first_tree, i64* message, int part, int parts, int room) {
  await_inputs();
  const Lists lists = place_lists(first_tree, room);
  const Workspace space = of_this_tree(first_tree);
  for_each_list(space, lists, message, part, parts,
                [&](i64* entry, int child, int id, int first, int cells, int width) {
                  Node& node = space.nodes[id];
                  const Histogram histogram = built_histogram(space, child);
                  if (grid_thread() == 0) space.counted[child] = entry[0];
                  if (grid_thread() == 0 && id == 0)
                    node.gradient = entry[1], node.hessian = entry[2];  // Others knew theirs.
                  for (i64 at = grid_thread(); at < cells; at += grid_threads())
                    histogram.store(first + at, {entry[HEADER + at], entry[HEADER + width + at]});
                });
}

// A winners message is [child][tree][rank][candidate, category set]. Each rank fills its own entries and
// zeroes the others, so that a sum gathers them. The grid is (children, 1, trees).
INLINE u32* winner_entry(const Workspace& space, i64* message, int rank, int ranks, int& words) {
  words = sizeof(Candidate) / 4 + (space.rules.set_words + 1) / 2 * 2;
  return (u32*)message + (((i64)blockIdx.x * gridDim.z + blockIdx.z) * ranks + rank) * words;
}

INLINE void copy_set(u32* target, const u32* source, int words) {
  for (int word = threadIdx.x; word < words; word += blockDim.x) target[word] = source[word];
}

KERNEL pack_winners(Workspace first_tree, i64* message, int rank, int ranks) {
  await_inputs();
  const Workspace space = of_this_tree(first_tree);
  int words, child = blockIdx.x;
  u32* entries = winner_entry(space, message, 0, ranks, words);
  for (int at = threadIdx.x; at < words * ranks; at += blockDim.x) entries[at] = 0;
  __syncthreads();
  if (space.state->finished || child >= space.state->children || !space.winners[child]) return;
  const Candidate& best = candidate_of(space, child, ~(u32)space.winners[child]);
  Candidate* own = (Candidate*)(entries + rank * words);
  int slot = space.table.features[best.feature].category_slot;
  if (threadIdx.x == 0) *own = best;
  if (slot >= 0) copy_set((u32*)(own + 1), candidate_set_of(space, child, slot), space.rules.set_words);
}

KERNEL unpack_winners(Workspace first_tree, i64* message, int ranks) {
  await_inputs();
  const Workspace space = of_this_tree(first_tree);
  int words, child = blockIdx.x;
  if (space.state->finished || child >= space.state->children) return;
  const Candidate* best = (Candidate*)winner_entry(space, message, 0, ranks, words);
  for (int rank = 1; rank < ranks; rank++) {
    const Candidate* other = (Candidate*)winner_entry(space, message, rank, ranks, words);
    if (winner_key(*other) > winner_key(*best)) best = other;
  }
  if (best->gain <= 0) return;
  int slot = space.table.features[best->feature].category_slot;
  if (threadIdx.x == 0) propose(space, child, *best);
  if (slot >= 0)
    copy_set(candidate_set_of(space, child, slot), (const u32*)(best + 1), space.rules.set_words);
}
