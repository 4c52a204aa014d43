import numpy as np
import scipy.sparse
from support.training_cases import trainer_for

from waveboost.backends import open_backend
from waveboost.backends.interface.records import CANDIDATE


def test_the_pool_also_bounds_the_candidates_of_unused_features():
    X = scipy.sparse.random_array((300, 2000), density=0.1, format="csr", rng=0) > 0
    params = {"num_leaves": 255, "feature_fraction": 0.01, "min_data_in_leaf": 1, "histogram_pool_size": 2}
    with open_backend("cpu") as backend:
        table = {"data": X.astype(float), "label": np.arange(300.0)}
        blueprint = trainer_for(table, params | {"verbosity": -1}, backend)._grower.blueprint
    candidates = 2 * blueprint.rule("max_jobs") * len(blueprint.features) * CANDIDATE.itemsize
    assert len(blueprint.features) == 2000
    assert blueprint.batch * (candidates + 16 * blueprint.cells * blueprint.rule("slots")) <= 2 * 2**20
