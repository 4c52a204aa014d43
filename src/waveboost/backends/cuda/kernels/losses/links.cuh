// From raw scores to predictions.
#pragma once
#include "common/elementary.cuh"

enum Link { IDENTITY, SIGNED_SQUARE, EXPONENTIAL, LOGISTIC, SOFTPLUS, SOFTMAX };

// Under any link but the softmax.
INLINE double prediction_of(double score, int link, double sigmoid) {
  switch (link) {
    case SIGNED_SQUARE:
      return score * fabs(score);
    case EXPONENTIAL:
      return own_exp(score);
    case LOGISTIC:
      return 1.0 / (1.0 + own_exp(-sigmoid * score));
    case SOFTPLUS:
      return softplus(score);
    default:
      return score;
  }
}

// The softmax of one row's scores, which lie `stride` apart.
struct Softmax {
  double top = -infinity(), total = 0.0;

  INLINE Softmax(const double* scores, int classes, i64 stride) {
    for (int tree = 0; tree < classes; tree++) top = at_least(top, scores[tree * stride]);
    for (int tree = 0; tree < classes; tree++) total += own_exp(scores[tree * stride] - top);
  }

  INLINE double of(double score) const { return own_exp(score - top) / total; }
};
