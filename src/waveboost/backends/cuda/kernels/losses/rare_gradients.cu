// Gradients and hessians of the less usual losses that look at one row at a time.
#include "losses/gradients.cuh"

INLINE double sign(double value) { return value > 0.0 ? 1.0 : value < 0.0 ? -1.0 : 0.0; }

KERNEL l1_gradients(Loss loss, const double* scores, float2* pairs) {
  write_gradients(loss.targets, scores, pairs, [](double score, double label, double weight) {
    return narrow(sign(score - label) * weight, weight);
  });
}

KERNEL huber_gradients(Loss loss, const double* scores, float2* pairs) {
  double alpha = loss.options[0];
  write_gradients(loss.targets, scores, pairs, [=](double score, double label, double weight) {
    return narrow(at_most(at_least(score - label, -alpha), alpha) * weight, weight);
  });
}

KERNEL fair_gradients(Loss loss, const double* scores, float2* pairs) {
  double scale = loss.options[0];
  write_gradients(loss.targets, scores, pairs, [=](double score, double label, double weight) {
    double error = score - label, damping = scale / (fabs(error) + scale);
    return narrow(error * damping * weight, damping * damping * weight);
  });
}

KERNEL quantile_gradients(Loss loss, const double* scores, float2* pairs) {
  double alpha = loss.options[0];
  write_gradients(loss.targets, scores, pairs, [=](double score, double label, double weight) {
    return narrow((score >= label ? 1.0 - alpha : -alpha) * weight, weight);
  });
}

KERNEL mape_gradients(Loss loss, const double* scores, float2* pairs) {
  write_gradients(loss.targets, scores, pairs, [](double score, double label, double weight) {
    return narrow(sign(score - label) * weight / at_least(fabs(label), 1.0), weight);
  });
}

KERNEL poisson_gradients(Loss loss, const double* scores, float2* pairs) {
  double hessian_factor = loss.options[0];
  write_gradients(loss.targets, scores, pairs, [=](double score, double label, double weight) {
    double mean = own_exp(score);
    return narrow((mean - label) * weight, mean * weight * hessian_factor);
  });
}

KERNEL gamma_gradients(Loss loss, const double* scores, float2* pairs) {
  write_gradients(loss.targets, scores, pairs, [](double score, double label, double weight) {
    double ratio = label * own_exp(-score);
    return narrow((1.0 - ratio) * weight, ratio * weight);
  });
}

KERNEL tweedie_gradients(Loss loss, const double* scores, float2* pairs) {
  double lower = 1.0 - loss.options[0], upper = 2.0 - loss.options[0];
  write_gradients(loss.targets, scores, pairs, [=](double score, double label, double weight) {
    double observed = label * own_exp(lower * score), expected = own_exp(upper * score);
    return narrow((expected - observed) * weight, (upper * expected - lower * observed) * weight);
  });
}

KERNEL cross_entropy_gradients(Loss loss, const double* scores, float2* pairs) {
  write_gradients(loss.targets, scores, pairs, [](double score, double label, double weight) {
    Probabilities probabilities = logistic32((float)score);
    return narrow(((1.0 - label) * probabilities.yes - label * probabilities.no) * weight,
                  probabilities.yes * probabilities.no * weight);
  });
}

KERNEL cross_entropy_lambda_gradients(Loss loss, const double* scores, float2* pairs) {
  write_gradients(loss.targets, scores, pairs, [](double score, double label, double weight) {
    double odds = own_exp(score), exposure = weight * softplus(score);
    double probability = at_least(-own_expm1(-exposure), 1e-150), slope = weight * (odds / (1.0 + odds));
    double bend = (own_exp(-exposure) * odds * weight - probability) / (probability * probability);
    return narrow((1.0 - label / probability) * slope, slope / (1.0 + odds) * (1.0 + label * bend));
  });
}
