// Ending one round and starting the next in the same pass over the rows: the new tree goes into the scores,
// and the gradients that follow from those are written and quantized. Three passes would move half as much
// again.
#include "rows/delivery.cuh"
#include "losses/gradients.cuh"
#include "rows/quantize.cuh"

template <typename Formula>
INLINE void deliver_and_quantize(const Workspace& space, const Targets& targets, Formula formula) {
  await_inputs();
  send_tree(space);
  const Update update = {1, 0, space.round->shrinkage};
  double* scores = space.round->scores;
  float2* gradients = space.round->gradients;
  count_and_quantize(space, [&](const i64(&rows)[ROWS_IN_FLIGHT], float2(&pairs)[ROWS_IN_FLIGHT]) {
    double held[ROWS_IN_FLIGHT], labels[ROWS_IN_FLIGHT], weights[ROWS_IN_FLIGHT];
    int leaves[ROWS_IN_FLIGHT];
#pragma unroll
    for (int k = 0; k < ROWS_IN_FLIGHT; k++) {
      held[k] = __ldcs(scores + rows[k]);
      leaves[k] = leaf_at(space, rows[k]);
    }
    targets.labels.gather(rows, labels);
    targets.weights.gather(rows, weights);
#pragma unroll
    for (int k = 0; k < ROWS_IN_FLIGHT; k++)
      held[k] = updated(held[k], space.grown.values[leaves[k]], update);
#pragma unroll
    for (int k = 0; k < ROWS_IN_FLIGHT; k++) {
      pairs[k] = formula(held[k], labels[k], weights[k]);
      // As streams, which leaves the cache to the planes and places that the next tree starts from.
      __stcs(scores + rows[k], held[k]);
      __stcs(gradients + rows[k], pairs[k]);
    }
  });
}

KERNEL __launch_bounds__(THREADS, 4) deliver_and_quantize_l2(Workspace space, Loss loss) {
  deliver_and_quantize(space, loss.targets, l2_formula());
}

KERNEL __launch_bounds__(THREADS, 4) deliver_and_quantize_binary(Workspace space, Loss loss) {
  deliver_and_quantize(space, loss.targets, binary_formula(loss));
}
