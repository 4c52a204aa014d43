// From raw scores [rows][trees a round] to predictions.
#include "losses/links.cuh"

KERNEL apply_link(const double* scores, i64 count, int link, double sigmoid, double* predictions) {
  for (i64 at = grid_thread(); at < count; at += grid_threads())
    predictions[at] = prediction_of(scores[at], link, sigmoid);
}

KERNEL apply_softmax(const double* scores, i64 rows, int classes, double* predictions) {
  for (i64 row = grid_thread(); row < rows; row += grid_threads()) {
    Softmax softmax(scores + row * classes, classes, 1);
    for (i64 at = row * classes; at < (row + 1) * classes; at++) predictions[at] = softmax.of(scores[at]);
  }
}
