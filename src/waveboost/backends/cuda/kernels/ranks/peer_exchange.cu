// Summing a wave's histograms, and gathering its best splits, over ranks that read each other's memory.
// The sizes come from the plan on the device, so a recorded wave needs nothing from the host.
#include "ranks/peers.cuh"
#include "tree/formulas.cuh"

// One warp, a lane to a tree. All ranks have the same plans, so all skip the barriers after the last wave.
KERNEL wave_barrier(Workspace first_tree, Peers peers, int trees) {
  await_inputs_alone();
  if (__any_sync(ALL_LANES, lane_index() < trees && !state_of_tree(first_tree, lane_index()).finished))
    pass_barrier(peers);
}

// Each tree has an entry for as many nodes as a wave can make.
INLINE i64 entry_start(const Workspace& space, int entry, i64 words) {
  return ((i64)blockIdx.z * 2 * space.rules.max_jobs + entry) * words;
}

// A histogram's entry is these words and then its cells: none if the sender has no rows in the node, one word
// each if it has few enough for their sums to fit, and else two.
enum HistogramHeader { ROWS, GRADIENT, HESSIAN, HEADER_WORDS = 4 };

INLINE i64 histogram_start(const Workspace& space, int list) {
  return entry_start(space, list, HEADER_WORDS + 2 * space.plane_cells);
}

INLINE bool travels_compact(const Workspace& space, i64 rows) {
  return !space.state->scale.wide && rows <= MAX_INT_ROWS;
}

KERNEL publish_histograms(Workspace first_tree, Peers peers, Buffer buffer, int parts) {
  await_inputs();
  const Workspace space = of_this_tree(first_tree);
  if (peers.progress->failed) return;
  for (int list = blockIdx.y; list < space.state->lists; list += gridDim.y) {
    const int child = space.built[list];
    const i64 rows = space.listed[child];
    i64* entry = buffer.outgoing(peers) + histogram_start(space, list);
    if (grid_thread() == 0) {
      entry[ROWS] = rows;
      entry[GRADIENT] = space.nodes[0].gradient;
      entry[HESSIAN] = space.nodes[0].hessian;
    }
    if (!rows) continue;
    const Histogram own = built_histogram(space, child);
    const Histogram message = {entry + HEADER_WORDS, space.plane_cells, travels_compact(space, rows)};
    for (int at = grid_thread(); at < space.part_cells[parts]; at += grid_threads())
      message.store(at, own.load(at));
  }
}

struct Sender {
  const volatile i64* entry;
  i64 rows;
};

constexpr int MAX_PEERS = 64;

INLINE Cell sum_cell(const Workspace& space, const Sender* senders, int count, int at) {
  Cell sum = {0, 0};
#pragma unroll 4
  for (int rank = 0; rank < count; rank++) {
    const Sender sender = senders[rank];
    const bool compact = travels_compact(space, sender.rows);
    const volatile i64* cells = sender.entry + HEADER_WORDS;
    const i64 first = sender.rows ? cells[at] : 0,
              second = sender.rows && !compact ? cells[space.plane_cells + at] : 0;
    sum = sum + (compact ? expanded(first) : Cell{first, second});
  }
  return sum;
}

// A node's sums follow from its parent's split, so only the root's are summed.
INLINE void sum_headers(const Workspace& space, const Sender* senders, int count, int child) {
  i64 rows = 0;
  for (int rank = 0; rank < count; rank++) rows += senders[rank].rows;
  space.counted[child] = rows;
  if (space.state->nodes > 1) return;
  Cell root = {0, 0};
  for (int rank = 0; rank < count; rank++)
    root = root + Cell{senders[rank].entry[GRADIENT], senders[rank].entry[HESSIAN]};
  space.nodes[0].gradient = root.gradient;
  space.nodes[0].hessian = root.hessian;
}

// After a failure the search finds nothing, as for gradients that are not finite, and so the tree ends.
INLINE bool abandon_if_failed(const Workspace& space, const Peers& peers) {
  if (peers.progress->failed) space.state->scale.finite = false;
  return peers.progress->failed;
}

KERNEL sum_histograms(Workspace first_tree, Peers peers, Buffer buffer, int part) {
  __shared__ Sender senders[MAX_PEERS];
  await_inputs();
  const Workspace space = of_this_tree(first_tree);
  if (abandon_if_failed(space, peers)) return;
  for (int list = blockIdx.y; list < space.state->lists; list += gridDim.y) {
    __syncthreads();
    if (threadIdx.x < peers.size) {
      const volatile i64* entry = buffer.incoming(peers, threadIdx.x) + histogram_start(space, list);
      senders[threadIdx.x] = {entry, entry[ROWS]};
    }
    __syncthreads();
    const int child = space.built[list];
    if (grid_thread() == 0) sum_headers(space, senders, peers.size, child);
    const Histogram own = built_histogram(space, child);
    for (int at = space.part_cells[part] + grid_thread(); at < space.part_cells[part + 1];
         at += grid_threads())
      own.store(at, sum_cell(space, senders, peers.size, at));
  }
}

// A node's entry is the key of the sender's best split or 0, that split, and its set of categories.
constexpr int CANDIDATE_WORDS = sizeof(Candidate) / 8;

INLINE i64 winner_start(const Workspace& space, int child) {
  return entry_start(space, child, 1 + CANDIDATE_WORDS + space.rules.set_words);
}

// Calls visit(word of the workspace, its place in an entry) for all that describes a split.
template <typename Visit>
INLINE void for_each_word(const Workspace& space, int child, u64 winner, Visit visit) {
  const int feature = ~(u32)winner, slot = space.table.features[feature].category_slot;
  i64* candidate = (i64*)&candidate_of(space, child, feature);
  for (int word = 0; word < CANDIDATE_WORDS; word++) visit(candidate[word], 1 + word);
  for (int word = 0; slot >= 0 && word < space.rules.set_words; word++)
    visit(candidate_set_of(space, child, slot)[word], 1 + CANDIDATE_WORDS + word);
}

// A thread to a node, here and below.
KERNEL publish_winners(Workspace first_tree, Peers peers, Buffer buffer) {
  await_inputs();
  const Workspace space = of_this_tree(first_tree);
  const int child = grid_thread();
  if (peers.progress->failed || space.state->finished || child >= space.state->children) return;
  i64* entry = buffer.outgoing(peers) + winner_start(space, child);
  const u64 winner = entry[0] = space.winners[child];
  if (winner) for_each_word(space, child, winner, [&](auto word, int at) { entry[at] = word; });
}

KERNEL gather_winners(Workspace first_tree, Peers peers, Buffer buffer) {
  await_inputs();
  const Workspace space = of_this_tree(first_tree);
  const int child = grid_thread();
  if (abandon_if_failed(space, peers) || space.state->finished || child >= space.state->children) return;
  u64 winner = 0;
  const volatile i64* best = nullptr;
#pragma unroll 4
  for (int sender = 0; sender < peers.size; sender++) {
    const volatile i64* entry = buffer.incoming(peers, sender) + winner_start(space, child);
    const u64 key = entry[0];
    if (key > winner) winner = key, best = entry;
  }
  space.winners[child] = winner;
  if (winner) for_each_word(space, child, winner, [&](auto& word, int at) { word = best[at]; });
}
