// Choosing the scale of a tree's gradients, and starting its root.
#include "rows/quantize.cuh"

constexpr int LEAST_EXPONENT = 37;  // biased; keeps the factors inside float32

INLINE auto stored_gradients(const Workspace& space) {
  const float2* gradients = space.round->gradients + blockIdx.z * space.table.rows;
  return [=](const i64(&rows)[ROWS_IN_FLIGHT], float2(&pairs)[ROWS_IN_FLIGHT]) {
#pragma unroll
    for (int k = 0; k < ROWS_IN_FLIGHT; k++) pairs[k] = gradients[rows[k]];
  };
}

KERNEL __launch_bounds__(THREADS) quantize_gradients(Workspace first_tree) {
  const Workspace space = of_this_tree(first_tree);
  await_inputs();
  count_and_quantize(space, stored_gradients(space));
}

KERNEL __launch_bounds__(THREADS) quantize_again(Workspace first_tree) {
  await_inputs();
  const Workspace space = of_this_tree(first_tree);
  if (space.state->rescaled) quantize_rows<false>(space, nullptr, stored_gradients(space));
}

INLINE double power_of_two(int exponent) { return __longlong_as_double((i64)(1023 + exponent) << 52); }

struct Spread {
  int top;    // the highest biased exponent
  bool wide;  // whether the largest value is more than about 128 times the mean
};

// For one warp.
INLINE Spread spread_of(const i64* exponent_counts) {
  i64 counts[EXPONENTS / 32], rows = 0, mass = 0;
  int top = 0;
  for (int k = 0; k < EXPONENTS / 32; k++) {
    counts[k] = exponent_counts[k * 32 + lane_index()];
    rows += counts[k];
    if (counts[k]) top = k * 32 + lane_index();
  }
  top = warp_max(top);
  for (int k = 0; k < EXPONENTS / 32; k++) {
    int below = top - (k * 32 + lane_index());
    if (below >= 0 && below <= 24) mass += counts[k] << (24 - below);
  }
  return {max(top, LEAST_EXPONENT), warp_sum(rows) << 17 > warp_sum(mass)};
}

// One warp a tree.
KERNEL start_root(Workspace first_tree) {
  await_inputs();
  const Workspace space = of_this_tree(first_tree);
  Spread gradients = spread_of(space.exponent_counts),
         hessians = spread_of(space.exponent_counts + EXPONENTS);
  for (int at = threadIdx.x; at < 2 * EXPONENTS; at += 32) space.exponent_counts[at] = 0;
  if (threadIdx.x) return;

  int bits = space.rules.gradient_bits;
  bool wide = bits ? bits == 32 : gradients.wide || hessians.wide;
  int gradient_shift = 156 - gradients.top, hessian_shift = 156 - hessians.top, dropped = wide ? 0 : 15;
  Scale scale = {power_of_two(dropped - gradient_shift),
                 power_of_two(dropped - hessian_shift),
                 power_of_two(2 * gradient_shift - hessian_shift - dropped),
                 (float)power_of_two(gradient_shift),
                 (float)power_of_two(hessian_shift),
                 wide,
                 gradients.top < 255 && hessians.top < 255};

  State& state = *space.state;
  bool same = scale.gradient_factor == state.scale.gradient_factor &&
              scale.hessian_factor == state.scale.hessian_factor && scale.wide == state.scale.wide;
  state = {scale, state.cutoff, !same, 1, 1, 1, 0, 0};

  Node root = {};
  if (same) {
    root.gradient = space.nodes[0].gradient;
    root.hessian = space.nodes[0].hessian;
  }
  root.path = root_path(space);
  root.lower = -1e300;
  root.upper = 1e300;
  root.l2 = space.rules.l2;
  root.parent = -1;
  root.source = BUILT;
  space.job_of_node[space.node_capacity - 1] = NO_JOB;
  space.nodes[0] = root;
  space.links[0] = {-1, 0};
  space.keys[0] = NO_FLOOR;
  space.lists[0] = {0, 0, FULL};
  space.built[0] = 0;
  space.winners[0] = 0;
}
