import numpy as np

import waveboost as wb
from waveboost.backends.cpu.runtime import pipeline
from waveboost.cli import warming
from waveboost.utils import log


def test_a_common_fit_compiles_nothing_after_warming(monkeypatch):
    cubins, compiled = [], []
    monkeypatch.setattr(log, "_output", log._Output())
    monkeypatch.setattr(warming, "_architectures", lambda: [90, 80, 90])
    monkeypatch.setattr(warming.compiler, "cached_cubin", lambda *job: cubins.append(job))
    warming.warm()
    assert cubins == [(file, card) for card in (80, 90) for file in warming.compiler.kernel_files()]

    monkeypatch.setattr(pipeline, "announce_compiling", compiled.append)
    X = np.random.default_rng(0).normal(size=(500, 7)).astype(np.float32)
    data = wb.Dataset(X, X[:, 0] > 0)
    params = {"objective": "binary", "metric": "auc", "device_type": "cpu", "verbosity": -1}
    for bits in (16, 32):  # A large table takes the one, and a small one the other.
        wb.train(params | {"gradient_bits": bits}, data, 2, [data.create_valid(X, X[:, 1] > 0)]).predict(X)
    assert not compiled
