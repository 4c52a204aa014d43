import numpy as np
import scipy.sparse
from support.training_cases import trainer_for

from waveboost.backends import open_backend
from waveboost.backends.interface.records import CANDIDATE


def test_the_pool_also_bounds_the_candidates_of_unused_features():
    X = scipy.sparse.csr_array(np.random.default_rng(0).random((300, 2000)) < 0.1)
    params = {"num_leaves": 255, "feature_fraction": 0.01, "min_data_in_leaf": 1, "histogram_pool_size": 2}
    with open_backend("cpu") as backend:
        table = {"data": X.astype(float), "label": np.arange(300.0)}
        spec = trainer_for(table, params | {"verbosity": -1}, backend)._learner.grower.spec
    candidates = 2 * spec.rule("max_jobs") * len(spec.features) * CANDIDATE.itemsize
    assert len(spec.features) == 2000
    assert spec.batch * (candidates + 16 * spec.cells * spec.rule("slots")) <= 2 * 2**20
