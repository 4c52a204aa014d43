// The loop of the losses that look at one row at a time.
#pragma once
#include "common/elementary.cuh"
#include "losses/targets.cuh"

constexpr int ROWS_A_THREAD = 4;

struct Loss {
  Targets targets;
  double options[4];
};

// A score that has run away gives a huge gradient, not an infinite one.
INLINE float2 narrow(double gradient, double hessian) {
  constexpr float LARGEST = 0x1.fffffep127f;
  return make_float2(at_most(at_least((float)gradient, -LARGEST), LARGEST), at_most((float)hessian, LARGEST));
}

INLINE auto l2_formula() {
  return [](double score, double label, double weight) { return narrow((score - label) * weight, weight); };
}

INLINE auto binary_formula(const Loss& loss) {
  float sigmoid = loss.options[0], positive_weight = loss.options[2], negative_weight = loss.options[3];
  double positive_label = loss.options[1];
  return [=](double score, double label, double weight) {
    bool positive = label == positive_label;
    float scale = (float)weight * (positive ? positive_weight : negative_weight) * sigmoid;
    Probabilities probabilities = logistic32((float)score * sigmoid);
    return make_float2((positive ? -probabilities.no : probabilities.yes) * scale,
                       probabilities.yes * probabilities.no * sigmoid * scale);
  };
}

// A block takes ROWS_A_THREAD rows for each thread, and starts all their loads before it needs any.
template <typename Formula>
INLINE void write_gradients(const Targets& targets, const double* scores, float2* pairs, Formula formula) {
  i64 first = (i64)blockIdx.x * blockDim.x * ROWS_A_THREAD + threadIdx.x, rows[ROWS_A_THREAD];
  if (first >= targets.count) return;
  double score[ROWS_A_THREAD], label[ROWS_A_THREAD], weight[ROWS_A_THREAD];
#pragma unroll
  for (int at = 0; at < ROWS_A_THREAD; at++) {
    i64 row = first + at * blockDim.x;
    rows[at] = row < targets.count ? row : first;  // Past the end, a thread repeats its first row.
    score[at] = scores[rows[at]];
  }
  targets.labels.gather(rows, label);
  targets.weights.gather(rows, weight);
#pragma unroll
  for (int at = 0; at < ROWS_A_THREAD; at++) pairs[rows[at]] = formula(score[at], label[at], weight[at]);
}
