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

// The counts of the gradients' or the hessians' biased exponents, held by one warp.
struct Exponents {
  static constexpr int OWN = EXPONENTS / 32;
  i64 counts[OWN], rows;
  int top = 0;
  i64 mass;  // about the sum of the magnitudes, if the largest is 2^24

  INLINE explicit Exponents(const i64* exponent_counts) {
#pragma unroll
    for (int k = 0; k < OWN; k++)
      if ((counts[k] = exponent_counts[k * 32 + lane_index()])) top = k * 32 + lane_index();
    top = warp_max(top);
    rows = sum([](int, i64 count) { return count; });
    mass = sum([&](int exponent, i64 count) {
      return (u32)(top - exponent) <= 24 ? count << (24 - top + exponent) : 0;
    });
    top = max(top, LEAST_EXPONENT);
  }

  template <typename Term>
  INLINE i64 sum(Term term) const {
    i64 own = 0;
#pragma unroll
    for (int k = 0; k < OWN; k++) own += term(k * 32 + lane_index(), counts[k]);
    return warp_sum(own);
  }

  // Whether the largest value is more than about 128 times the mean.
  INLINE bool has_outliers() const { return rows << 17 > mass; }

  INLINE i64 rows_below(int bits, int least_exponent) const {
    return sum([&](int exponent, i64 count) {
      return exponent >= least_exponent && exponent <= top - bits ? count : 0;
    });
  }

  // Whether many rows share an exponent this far below the top, and sum to at least `least`.
  INLINE bool has_light_rows(int bits, double least) const {
    return sum([&](int exponent, i64 count) {
      return (exponent >= 1) & (exponent <= top - bits) & (count * 256 >= rows) &
             (count * power_of_two(exponent - 127) >= least);
    });
  }

  // How many more bits keep any sum below 2^61.
  INLINE int spare_bits() const { return min(max(__clzll(mass + rows) - 9, 0), 30); }
};

// Twin of `choose_scale` in quantize.py, which gives the reasons.
INLINE Scale choose_scale(const Rules& rules, const Exponents& gradients, const Exponents& hessians) {
  const double least = rules.least_lost_hessian;
  const i64 lost_gradients = gradients.rows_below(26, 1) - hessians.rows_below(12, 0);
  const bool extended = rules.gradient_bits != 16 &&
                        (hessians.has_light_rows(26, least) | (4 * lost_gradients > gradients.rows));
  const bool wide = rules.gradient_bits
                        ? rules.gradient_bits == 32
                        : extended | gradients.has_outliers() | hessians.has_outliers() |
                              hessians.has_light_rows(18, max(least, hessians.rows * 0x1p-18));
  const int extra_bits = extended ? min(gradients.spare_bits(), hessians.spare_bits()) : 0;
  const int gradient_shift = 156 - gradients.top, hessian_shift = 156 - hessians.top,
            dropped = wide ? -extra_bits : 15;
  return {power_of_two(dropped - gradient_shift),
          power_of_two(dropped - hessian_shift),
          power_of_two(2 * gradient_shift - hessian_shift - dropped),
          (float)power_of_two(gradient_shift),
          (float)power_of_two(hessian_shift),
          wide,
          extra_bits,
          gradients.top < 255 && hessians.top < 255};
}

// One warp a tree.
KERNEL start_root(Workspace first_tree) {
  await_inputs();
  const Workspace space = of_this_tree(first_tree);
  const Scale scale = choose_scale(space.rules, Exponents(space.exponent_counts),
                                   Exponents(space.exponent_counts + EXPONENTS));
  for (int at = threadIdx.x; at < 2 * EXPONENTS; at += 32) space.exponent_counts[at] = 0;
  if (threadIdx.x) return;

  State& state = *space.state;
  bool same = scale.gradient_factor == state.scale.gradient_factor &&
              scale.hessian_factor == state.scale.hessian_factor && scale.wide == state.scale.wide &&
              !scale.extra_bits;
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
