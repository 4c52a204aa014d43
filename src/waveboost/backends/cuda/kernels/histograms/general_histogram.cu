// Histograms of what packed rows cannot hold: features of over 256 bins, and sparse rows.
#include "histograms/spans.cuh"

constexpr int THREADS = 512;

// ---- Any feature, from its column.

template <bool ROOT>
INLINE Cell cell_of_row(const Workspace& space, uint2 entry, const Scale& scale) {
  Cell cell = {0, 0};
  for (int plane = 0; plane < plane_count(scale); plane++) {
    const u32 halves = plane_of_entry<ROOT>(space, entry, plane);
    cell = cell + Cell{gradient_in(halves), hessian_in(halves)} * (1ll << shift_of_plane(scale, plane));
  }
  return cell;
}

template <bool ROOT>
INLINE void build_from_column(const Workspace& space, int feature, int shared_bins) {
  extern __shared__ __align__(16) u32 sums[];
  const int first_cell = space.first_cells[feature], bins = space.table.features[feature].bins;
  await_inputs();
  if (first_cell < 0) return;
  const i64 start = space.table.features[feature].column * space.table.stride;
  const Scale scale = space.state->scale;
  auto bin_of = [&](u32 row) -> int {
    row = stored_row(space.table, row);
    return bins > 256 ? __ldg(space.table.short_columns + start + row)
                      : __ldg(space.table.byte_columns + start + row);
  };
  auto through_shared_memory = [&](Span span, int plane) {
    __syncthreads();
#pragma unroll 4
    for (u32 at = span.begin + threadIdx.x; at < span.end; at += THREADS) {
      uint2 entry = entry_at<ROOT>(space, span, at);
      u32 halves = plane_of_entry<ROOT>(space, entry, plane), bin = bin_of(entry.x);
      atomicAdd(sums + bin, gradient_in(halves));
      atomicAdd(sums + bins + bin, hessian_in(halves));
    }
    __syncthreads();
    const i64 weight = 1ll << shift_of_plane(scale, plane);
    for (int bin = threadIdx.x; bin < bins; bin += THREADS) {
      Cell cell = {(int)sums[bin] * weight, (int)sums[bins + bin] * weight};
      sums[bin] = sums[bins + bin] = 0;
      if (cell.gradient | cell.hessian) span.target.of(space).add(first_cell + bin, cell);
    }
  };
  const Assignment assigned = assign_rows<ROOT>(space, 2 * THREADS, sums, 2 * shared_bins);
  for_each_span<ROOT>(space, assigned, 2 * THREADS, [&](Span span) {
    if (bins <= shared_bins && span.end - span.begin > bins) {
      for (int plane = 0; plane < plane_count(scale); plane++) through_shared_memory(span, plane);
      return;
    }
    for (u32 at = span.begin + threadIdx.x; at < span.end; at += THREADS) {
      uint2 entry = entry_at<ROOT>(space, span, at);
      span.target.of(space).add(first_cell + bin_of(entry.x), cell_of_row<ROOT>(space, entry, scale));
    }
  });
}

KERNEL __launch_bounds__(THREADS) root_from_columns(Workspace space, const int* features, int shared_bins) {
  build_from_column<true>(of_this_tree(space), features[blockIdx.x], shared_bins);
}

KERNEL __launch_bounds__(THREADS)
    children_from_columns(Workspace space, const int* features, int shared_bins) {
  build_from_column<false>(of_this_tree(space), features[blockIdx.x], shared_bins);
}

// ---- Sparse rows, a warp to a row.

template <bool ROOT>
INLINE void build_from_sparse_rows(const Workspace& space) {
  __shared__ Assignment scratch;
  const Table& table = space.table;
  const Assignment assigned = assign_rows<ROOT>(space, THREADS / 32, (u32*)&scratch, 0);
  const Scale scale = space.state->scale;
  for_each_span<ROOT>(space, assigned, THREADS / 32, [&](Span span) {
    for (u32 at = span.begin + warp_index(); at < span.end; at += THREADS / 32) {
      uint2 listed = entry_at<ROOT>(space, span, at);
      Cell cell = cell_of_row<ROOT>(space, listed, scale);
      for (i64 entry = table.row_starts[listed.x] + lane_index(); entry < table.row_starts[listed.x + 1];
           entry += 32) {
        int first_cell = space.first_cells[table.entry_features[entry]];
        if (first_cell >= 0) span.target.of(space).add(first_cell + table.entry_bins[entry], cell);
      }
    }
  });
}

KERNEL __launch_bounds__(THREADS) root_from_sparse_rows(Workspace space) {
  build_from_sparse_rows<true>(of_this_tree(space));
}
KERNEL __launch_bounds__(THREADS) children_from_sparse_rows(Workspace space) {
  build_from_sparse_rows<false>(of_this_tree(space));
}

// Sparse rows leave out each feature's zero bin, which gets what the other bins lack of the node's sums.
KERNEL fill_zero_bins(Workspace first_tree) {
  await_inputs();
  const Workspace space = of_this_tree(first_tree);
  const State& state = *space.state;
  if (state.finished) return;
  const int numeric = space.round->numeric_count, features = numeric + space.round->categorical_count;
  for (i64 item = grid_thread() / 32; item < (i64)state.lists * features; item += grid_threads() / 32) {
    int child = space.built[item / features], index = item % features;
    int feature = index < numeric ? space.numeric[index] : space.categorical[index - numeric];
    const Node& node = space.nodes[state.nodes - state.children + child];
    const Histogram histogram = built_histogram(space, child);
    int first_cell = space.first_cells[feature];
    Cell others = {0, 0};
    for (int bin = lane_index(); bin < space.table.features[feature].bins; bin += 32)
      others = others + histogram.load(first_cell + bin);
    Cell rest = {node.gradient - warp_sum(others.gradient), node.hessian - warp_sum(others.hessian)};
    if (lane_index() == 0) histogram.store(first_cell + space.table.features[feature].zero_bin, rest);
  }
}
