"""From raw scores to predictions."""

import numpy as np

from waveboost.backends.cuda.backend import CudaBackend
from waveboost.backends.cuda.runtime.loops import launch_over
from waveboost.structs.arrays import Array
from waveboost.structs.losses import Link, Output


def apply_link(backend: CudaBackend, scores: Array, output: Output) -> Array:
    """New predictions for float64 scores [rows][trees a round]. The link is not the identity."""
    predictions = backend.empty(scores.shape, np.float64)
    if output.link == Link.SOFTMAX:
        rows, classes = scores.shape
        launch_over(
            backend,
            "losses/links",
            "apply_softmax",
            rows,
            scores,
            np.int64(rows),
            np.int32(classes),
            predictions,
        )
    else:
        options = (np.int64(scores.size), np.int32(output.link), np.float64(output.sigmoid))
        launch_over(backend, "losses/links", "apply_link", scores.size, scores, *options, predictions)
    return predictions
