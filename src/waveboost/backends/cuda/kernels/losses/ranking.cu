// Objectives and metrics that compare the rows of a query.
// A query lies whole on one rank, so its sums may be floating-point, if both back ends add in one order.
#include "common/elementary.cuh"
#include "common/exact.cuh"
#include "common/hashing.cuh"
#include "losses/targets.cuh"

// Up to this size, counting the rows ahead of each row is faster than sorting them.
constexpr int COUNTED_ROWS = 1024;

struct Queries {
  Targets targets;
  i64 count;
  const i64* starts;
  int* order;  // Each query's rows from the highest value down, counted from its start.
  const double *gains, *discounts;

  INLINE int size(i64 query) const { return starts[query + 1] - starts[query]; }
  INLINE double gain(i64 row) const { return gains[(int)targets.labels[row]]; }
};

KERNEL write_discounts(i64 count, double* discounts) {
  for (i64 place = grid_thread(); place < count; place += grid_threads())
    discounts[place] = 1.0 / (own_log(place + 2.0) * LOG2_E);
}

// A NaN sorts last, so that every row still gets a place of its own.
INLINE i64 key_of(double value) { return value == value ? ordered(value) : LOWEST_KEY + 1; }

// A bitonic network in which every exchange points one way, so that any size will do.
INLINE void sort_long_query(Numbers values, i64 start, u32 size, int* order) {
  for (u32 row = threadIdx.x; row < size; row += blockDim.x) order[row] = row;
  for (u32 half = 1; half < size; half *= 2)
    for (u32 distance = half; distance; distance /= 2) {
      __syncthreads();
      for (u32 pair = threadIdx.x;; pair += blockDim.x) {
        u32 upper = 2 * pair - (pair & (distance - 1));
        u32 lower = upper ^ (distance == half ? 2 * half - 1 : distance);
        if (upper >= size) break;
        if (lower >= size) continue;
        int first = order[upper], second = order[lower];
        i64 first_key = key_of(values[start + first]), second_key = key_of(values[start + second]);
        if (second_key > first_key || (second_key == first_key && second < first))
          order[upper] = second, order[lower] = first;
      }
    }
}

// A block for each query. Equal values go by row.
KERNEL sort_queries(Queries queries, Numbers values) {
  __shared__ i64 keys[COUNTED_ROWS];
  i64 start = queries.starts[blockIdx.x];
  int size = queries.size(blockIdx.x), *order = queries.order + start;
  if (size > COUNTED_ROWS) return sort_long_query(values, start, size, order);
  for (int row = threadIdx.x; row < size; row += blockDim.x) keys[row] = key_of(values[start + row]);
  __syncthreads();
  for (int row = threadIdx.x; row < size; row += blockDim.x) {
    i64 key = keys[row];
    int ahead = 0;
#pragma unroll 4
    for (int other = 0; other < size; other++) ahead += keys[other] > key - (other < row);
    order[ahead] = row;
  }
}

INLINE double dcg_of(const Queries& queries, i64 query, int cutoff) {
  i64 start = queries.starts[query];
  double dcg = 0.0;
  for (int place = 0; place < min(cutoff, queries.size(query)); place++)
    dcg += queries.gain(start + queries.order[start + place]) * queries.discounts[place];
  return dcg;
}

KERNEL write_dcg(Queries queries, int cutoff, double* results) {
  for (i64 query = grid_thread(); query < queries.count; query += grid_threads())
    results[query] = dcg_of(queries, query, cutoff);
}

INLINE double average_precision_of(const Queries& queries, i64 query, int cutoff) {
  i64 start = queries.starts[query];
  int relevant = 0;
  double precisions = 0.0;
  for (int place = 0; place < queries.size(query) && relevant < cutoff; place++)
    if (queries.targets.labels[start + queries.order[start + place]] > 0.5) {
      relevant++;
      if (place < cutoff) precisions += (double)relevant / (place + 1);
    }
  return relevant ? precisions / relevant : 1.0;
}

// NDCG, or average precision where there are no ideals. The grid's second axis is the cutoff.
KERNEL sum_queries(Queries queries, const int* cutoffs, const double* ideals, const double* weights,
                   i64* totals) {
  ExactSum sum(totals + blockIdx.y * SUM_WIDTH);
  int cutoff = cutoffs[blockIdx.y];
  for (i64 query = grid_thread(); query < queries.count; query += grid_threads()) {
    double ideal = ideals ? ideals[blockIdx.y * queries.count + query] : 0.0, value = 1.0;
    if (!ideals) value = average_precision_of(queries, query, cutoff);
    else if (ideal > 0.0) value = dcg_of(queries, query, cutoff) / ideal;
    sum.add(value * weights[query]);
  }
  sum.finish();
}

struct __align__(16) Ranked { float score, gain, discount, unused; };

// The gradient and hessian that a row gets from one other.
INLINE float2 pair_of(Ranked own, Ranked other, float sigmoid, bool damped) {
  float lead = own.score - other.score, gap = own.gain - other.gain;
  // A reciprocal, since dividing a zero stake would send the whole warp down the slow path.
  float damping = 1.0f / (damped ? 0.01f + fabsf(lead) : 1.0f);
  float stake = fabsf(gap) * fabsf(own.discount - other.discount) * damping;
  Probabilities right = logistic32((gap > 0.0f ? lead : -lead) * sigmoid);
  float pull = stake * right.no;
  return make_float2(gap > 0.0f ? -pull : pull, pull * right.yes);
}

// A warp for each query. Both rows of a pair compute it, which is cheaper than passing it between lanes.
KERNEL lambdarank_gradients(Queries queries, const double* ideals, int truncation, double sigmoid,
                            int normalise, const double* scores, Ranked* ranked, float2* pairs) {
  i64 query = grid_thread() / 32;
  if (query >= queries.count || !queries.size(query)) return;
  i64 start = queries.starts[query];
  int size = queries.size(query);
  const int* order = queries.order + start;
  scores += start, ranked += start, pairs += start;
  double inverse_ideal = ideals[query] > 0.0 ? 1.0 / ideals[query] : 0.0, best = scores[order[0]],
         total = 0.0;
  for (int place = lane_index(); place < size; place += 32) {
    int row = order[place];
    ranked[place] = {(float)(scores[row] - best), (float)(queries.gain(start + row) * inverse_ideal),
                     (float)queries.discounts[place], 0.0f};
  }
  __syncwarp();
  bool damped = normalise && ranked[size - 1].score != 0.0f;
  for (int place = lane_index(); place < size; place += 32) {
    Ranked own = ranked[place];
    float gradient = 0.0f, hessian = 0.0f, pull = 0.0f;
    int others = place < truncation ? size : truncation;
#pragma unroll 2
    for (int other = 0; other < others; other++) {
      float2 pair = pair_of(own, ranked[other], (float)sigmoid, damped);
      gradient += pair.x, hessian += pair.y, pull += fabsf(pair.x);
    }
    pairs[order[place]] = make_float2(gradient, hessian);
    total += pull;
  }
  total = warp_sum(total) * sigmoid;
  double factor = sigmoid * (normalise && total > 0.0 ? own_log1p(total) * LOG2_E / total : 1.0);
  for (int place = lane_index(); place < size; place += 32) {
    int row = order[place];
    double scale = factor * queries.targets.weights[start + row];
    pairs[row] = make_float2(pairs[row].x * scale, pairs[row].y * scale * sigmoid);
  }
}

struct Listed {
  double probability, term, gradient;
};

// A warp for each query. A lane only ever touches its own rows of `listed`.
KERNEL xendcg_gradients(Queries queries, u64 key, i64 first_row, const double* scores, Listed* listed,
                        float2* pairs) {
  i64 query = grid_thread() / 32;
  if (query >= queries.count) return;
  i64 first = queries.starts[query] + lane_index(), stop = queries.starts[query + 1];
  double top = -infinity(), probability_total = 0.0, gain_total = 0.0, term_total = 0.0;
  for (i64 row = first; row < stop; row += 32) top = at_least(top, scores[row]);
  top = warp_max(top);
  for (i64 row = first; row < stop; row += 32) {
    probability_total += listed[row].probability = own_exp(scores[row] - top);
    gain_total += listed[row].term = queries.gain(row) - uniform(key, first_row + row);
  }
  probability_total = warp_sum(probability_total), gain_total = warp_sum(gain_total);
  for (i64 row = first; row < stop; row += 32) {
    double probability = listed[row].probability / probability_total,
           gradient = probability - listed[row].term / gain_total;
    listed[row] = {probability, gradient / at_least(1.0 - probability, 1e-15), gradient};
    term_total += listed[row].term;
  }
  // Two more terms of the series for the inverse of the hessian.
  for (int step = 0; step < 2; step++) {
    double total = warp_sum(term_total);
    term_total = 0.0;
    for (i64 row = first; row < stop; row += 32) {
      double correction = listed[row].probability * (total - listed[row].term);
      listed[row].gradient += correction;
      term_total += listed[row].term = correction / at_least(1.0 - listed[row].probability, 1e-15);
    }
  }
  for (i64 row = first; row < stop; row += 32) {
    double weight = queries.targets.weights[row], probability = listed[row].probability;
    pairs[row] = make_float2(listed[row].gradient * weight, probability * (1.0 - probability) * weight);
  }
}
