// Exact sums of the metrics that look at one row at a time.
#include "common/exact.cuh"
#include "losses/links.cuh"
#include "losses/targets.cuh"

enum RowLoss {
  L2,
  L1,
  QUANTILE,
  HUBER,
  FAIR,
  MAPE,
  POISSON,
  GAMMA,
  GAMMA_DEVIANCE,
  TWEEDIE,
  BINARY_LOGLOSS,
  BINARY_ERROR,
  CROSS_ENTROPY,
  CROSS_ENTROPY_LAMBDA,
  KULLBACK_LEIBLER,
  MULTI_LOGLOSS,
  MULTI_ERROR
};

struct Metric {
  Targets targets;
  double option, sigmoid;
  int loss, link;
};

// Calls, not copies: a dozen inlined logarithms would double the time to compile.
__device__ __noinline__ double logarithm(double x) { return own_log(x); }

INLINE double surprise(double probability) { return -logarithm(at_least(probability, 1e-15)); }

INLINE double entropy(double probability, double label) {
  return -(label * logarithm(at_least(probability, 1e-12)) +
           (1.0 - label) * logarithm(at_least(1.0 - probability, 1e-12)));
}

INLINE double loss_of(int loss, double prediction, double label, double option) {
  double error = fabs(prediction - label);
  switch (loss) {
    case L2:
      return error * error;
    case L1:
      return error;
    case QUANTILE:
      return (label < prediction ? option - 1.0 : option) * (label - prediction);
    case HUBER:
      return error <= option ? 0.5 * error * error : option * (error - 0.5 * option);
    case FAIR:
      return option * (error - option * own_log1p(error / option));
    case MAPE:
      return error / at_least(fabs(label), 1.0);
    case POISSON:
      return at_least(prediction, 1e-10) - label * logarithm(at_least(prediction, 1e-10));
    case GAMMA:
      return label / prediction - logarithm(1.0 / prediction);
    case GAMMA_DEVIANCE: {
      double ratio = label / (prediction + 1e-9);
      return ratio - logarithm(ratio) - 1.0;
    }
    case TWEEDIE: {
      double score = logarithm(at_least(prediction, 1e-10)), lower = 1.0 - option, upper = 2.0 - option;
      return own_exp(upper * score) / upper - label * own_exp(lower * score) / lower;
    }
    case BINARY_LOGLOSS:
      return surprise(label > 0.0 ? prediction : 1.0 - prediction);
    case BINARY_ERROR:
      return (prediction > 0.5) != (label > 0.0) ? 1.0 : 0.0;
    case CROSS_ENTROPY:
      return entropy(prediction, label);
    default:
      return entropy(prediction, label) - entropy(label, label);
  }
}

// A memset between two kernels would keep the second from starting early.
KERNEL clear_sum(i64* total) {
  await_inputs();
  total[threadIdx.x] = 0;
}

KERNEL sum_losses(Metric metric, const double* scores, i64* total) {
  ExactSum sum(total);
  await_inputs();
  for (i64 row = grid_thread(); row < metric.targets.count; row += grid_threads()) {
    double score = scores[row], label = metric.targets.labels[row], weight = metric.targets.weights[row];
    double prediction = prediction_of(score, metric.link, metric.sigmoid);
    sum.add(metric.loss == CROSS_ENTROPY_LAMBDA
                ? entropy(-own_expm1(-weight * prediction), label)
                : loss_of(metric.loss, prediction, label, metric.option) * weight);
  }
  sum.finish();
}

KERNEL sum_class_losses(Metric metric, int classes, const double* scores, i64* total) {
  ExactSum sum(total);
  await_inputs();
  i64 rows = metric.targets.count;
  for (i64 row = grid_thread(); row < rows; row += grid_threads()) {
    double own = scores[(int)metric.targets.labels[row] * rows + row], loss;
    if (metric.loss == MULTI_ERROR) {
      int as_high = 0;  // Every link keeps the order of the classes, so raw scores decide.
      for (int tree = 0; tree < classes; tree++) as_high += scores[tree * rows + row] >= own;
      loss = as_high > metric.option ? 1.0 : 0.0;
    } else if (metric.link == SOFTMAX) {
      loss = surprise(Softmax(scores + row, classes, rows).of(own));
    } else {
      loss = surprise(prediction_of(own, metric.link, metric.sigmoid));
    }
    sum.add(loss * metric.targets.weights[row]);
  }
  sum.finish();
}
