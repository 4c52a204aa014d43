// Bin edges from a sample, by LightGBM's rules. Twin of cpu/edges.py.
//
// Each feature's sampled values are one sorted segment, so a position in it is a running count, and a
// search finds each cut without a visit to every value.
#include "common/common.cuh"

constexpr double ZERO_LIMIT = 1e-35f;

INLINE double infinity() { return __longlong_as_double(0x7ff0000000000000ll); }

struct Rules {
  i64 sample_count, min_data_in_bin;
  bool nan_has_bin;
};

struct EdgeSummary {
  double edge_count, nan_count, balance, lowest, highest;
};

// The first position whose value is above the limit, or NaN.
template <typename Value>
INLINE i64 first_above(const Value* values, i64 begin, i64 end, double limit) {
  while (begin < end) {
    const i64 middle = (begin + end) >> 1;
    if (values[middle] <= limit) begin = middle + 1;
    else end = middle;
  }
  return begin;
}

// The values of one sign, and the positions at which they are cut so far.
template <typename Value>
struct Side {
  const Value* values;
  i64 begin, end;
  double* cuts;
  i64 count;

  // The end of the run of equal values that holds a position. Most runs are short, so steps start small.
  INLINE i64 run_end(i64 at) const {
    const Value value = values[at];
    i64 step = 1;
    for (; at + step < end && values[at + step] == value; step *= 4) at += step;
    return first_above(values, at + 1, min(at + step, end), value);
  }

  // The start of the next run of at least this length, or the end.
  INLINE i64 next_heavy(i64 at, i64 length) const {
    while (at + length <= end) {
      i64 last = at + length - 1;
      if (values[at] == values[last]) return at;
      if (values[last - 1] == values[last])
        last = first_above(values, at, last, nextafter((double)values[last], -infinity()));
      at = last;
    }
    return end;
  }

  INLINE void cut_every_value(i64 min_data_in_bin) {
    for (i64 open = begin; open + min_data_in_bin < end;) {
      open = run_end(open + min_data_in_bin - 1);
      if (open < end) cuts[count++] = open;
    }
  }

  // Each heavy value gets a bin, and the light ones share the rest.
  INLINE void cut_evenly(i64 bins) {
    const i64 heavy_length = (end - begin + bins - 1) / bins;
    i64 light_values = end - begin, light_bins = bins, heavy = next_heavy(begin, heavy_length);
    for (i64 at = heavy; at < end;) {
      const i64 after = run_end(at);
      light_values -= after - at, light_bins--;
      at = next_heavy(after, heavy_length);
    }
    double target = (double)light_values / light_bins;
    for (i64 open = begin, cut; bins > 1; bins--, open = cut) {
      const i64 before_heavy = heavy - open;
      if (before_heavy >= fmax(1.0, heavy == end ? target : target * 0.5)) {
        cut = before_heavy >= target ? run_end(open + (i64)ceil(target) - 1) : heavy;
        light_values -= cut - open, light_bins--;
        target = light_bins > 0 ? (double)light_values / light_bins : infinity();
      } else if (heavy < end) {
        cut = run_end(heavy);
        light_values -= before_heavy;
        heavy = next_heavy(cut, heavy_length);
      } else {
        break;
      }
      if (cut == end) break;
      cuts[count++] = cut;
    }
  }

  INLINE void cut(i64 bins, i64 min_data_in_bin) {
    i64 at = begin;
    for (i64 distinct = 0; at < end && distinct < bins; distinct++) at = run_end(at);
    if (at == end) cut_every_value(min_data_in_bin);
    else cut_evenly(max(1ll, min(bins, (end - begin) / min_data_in_bin)));
  }
};

// The next double above the midpoint, but below `high` even when that is infinite or adjacent.
INLINE double edge_between(double low, double high) {
  return fmin(nextafter(low * 0.5 + high * 0.5, infinity()), nextafter(high, -infinity()));
}

template <typename Value>
INLINE EdgeSummary find_edges(const Value* values, i64 length, i64 max_bin, Rules rules, double* edges) {
  const i64 numbers = first_above(values, 0, length, infinity());
  const i64 negatives = first_above(values, 0, numbers, -ZERO_LIMIT);
  const i64 first_positive = first_above(values, negatives, numbers, ZERO_LIMIT);
  const i64 nans = rules.nan_has_bin ? length - numbers : 0, nonzeros = negatives + numbers - first_positive;
  const i64 zeros = rules.sample_count - nans - nonzeros, bins = max_bin - (nans > 0);
  i64 balance = nans > 0 ? min(nans, rules.sample_count - nans) : -1, count = 0;
#pragma unroll 1
  for (int positive = 0; positive < 2; positive++) {
    // The cut next to zero comes last for the negatives, and first for the positives.
    Side<Value> side{values, positive ? first_positive : 0, positive ? numbers : negatives, edges,
                     count + positive};
    if (side.begin == side.end || bins - 1 - count < 1) continue;
    const i64 own_bins =
        positive ? bins - 1 - count : max(1ll, (i64)((double)negatives / nonzeros * (bins - 1)));
    side.cut(own_bins, rules.min_data_in_bin);
    const i64 first = count, next_to_zero = positive ? first : side.count;
    count = side.count + 1 - positive;
    edges[next_to_zero] = positive ? side.begin : side.end;
    for (i64 at = first; at < count; at++) {
      const i64 cut = (i64)edges[at], below = cut - side.begin + positive * (negatives + zeros);
      balance = max(balance, min(below, rules.sample_count - below));
      if (at == next_to_zero) edges[at] = positive ? ZERO_LIMIT : -ZERO_LIMIT;
      else edges[at] = edge_between(values[cut - 1], values[cut]);
    }
  }
  edges[count] = infinity();
  const bool has_positives = first_positive < numbers;
  const double lowest = negatives || (has_positives && !zeros) ? values[0] : 0;
  const double highest = has_positives || (negatives && !zeros) ? values[numbers - 1] : 0;
  return {(double)(count + 1), (double)nans, (double)balance, lowest, highest};
}

template <typename Value>
INLINE void find_all_edges(const Value* values, const i64* starts, const i64* max_bins,
                           const i64* edge_starts, int features, Rules rules, double* edges,
                           EdgeSummary* summaries) {
  const i64 feature = grid_thread();
  if (feature >= features) return;
  const i64 start = starts[feature], length = starts[feature + 1] - start;
  summaries[feature] =
      find_edges(values + start, length, max_bins[feature], rules, edges + edge_starts[feature]);
}

KERNEL find_edges_float32(const float* values, const i64* starts, const i64* max_bins, const i64* edge_starts,
                          int features, i64 sample_count, i64 min_data_in_bin, i64 nan_has_bin, double* edges,
                          EdgeSummary* summaries) {
  const Rules rules{sample_count, min_data_in_bin, nan_has_bin != 0};
  find_all_edges(values, starts, max_bins, edge_starts, features, rules, edges, summaries);
}

KERNEL find_edges_float64(const double* values, const i64* starts, const i64* max_bins,
                          const i64* edge_starts, int features, i64 sample_count, i64 min_data_in_bin,
                          i64 nan_has_bin, double* edges, EdgeSummary* summaries) {
  const Rules rules{sample_count, min_data_in_bin, nan_has_bin != 0};
  find_all_edges(values, starts, max_bins, edge_starts, features, rules, edges, summaries);
}
