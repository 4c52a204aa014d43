// Gradients and hessians of the three usual losses. The others compile apart, in rare_gradients.cu.
#include "losses/gradients.cuh"

KERNEL l2_gradients(Loss loss, const double* scores, float2* pairs) {
  write_gradients(loss.targets, scores, pairs, l2_formula());
}

KERNEL binary_gradients(Loss loss, const double* scores, float2* pairs) {
  write_gradients(loss.targets, scores, pairs, binary_formula(loss));
}

// One thread for each row. Its second and third reads of a score come from the cache.
KERNEL softmax_gradients(Targets targets, int classes, float factor, const double* __restrict__ scores,
                         float2* __restrict__ pairs) {
  i64 row = grid_thread(), rows = targets.count;
  if (row >= rows) return;
  int label = (int)targets.labels[row], leader = 0;
  float weight = targets.weights[row];
  double top = -infinity();
#pragma unroll 4
  for (int tree = 0; tree < classes; tree++) {
    double score = scores[tree * rows + row];
    if (score > top) top = score, leader = tree;
  }
  // The leader's odds are 1. The others are summed apart, so that 1 - p is accurate where it is tiny.
  float others = 0.0f;
#pragma unroll 4
  for (int tree = 0; tree < classes; tree++) {
    float odds = decay32((float)(top - scores[tree * rows + row]));
    others += tree == leader ? 0.0f : odds;
  }
  float total = 1.0f + others, inverse = 1.0f / total;
#pragma unroll 4
  for (int tree = 0; tree < classes; tree++) {
    float odds = decay32((float)(top - scores[tree * rows + row]));
    float yes = odds * inverse, no = (tree == leader ? others : total - odds) * inverse;
    pairs[tree * rows + row] = make_float2((tree == label ? -no : yes) * weight, factor * yes * no * weight);
  }
}
