"""Memory use in training: zero-copy inputs, the trainer cache and cgroup limits."""

import gc
import tracemalloc
import weakref

import numpy as np
import pytest
from reference import flatten_parameters, make_network_and_data
from scipy import sparse

import ranvier as rv
from ranvier import system_memory
from ranvier.engine import trainer, trainer_cache


def measure_peak_bytes(function):
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("input_dtype", "order"), [("f4", "C"), ("f8", "F"), ("f2", "C"), ("u1", "C"), ("i8", "C")]
)
def test_memory_mapped_input_is_not_copied(input_dtype, order, tmp_path, rng):
    X, y = rng.integers(0, 200, (20_000, 101)), rng.normal(size=20_000)
    np.save(tmp_path / "X.npy", X.astype(input_dtype, order=order))
    mapped, net = np.load(tmp_path / "X.npy", mmap_mode="r"), rv.Network([101, 4, 1], seed=0)
    clone, options = net.copy(), {"epochs": 1, "seed": 0, "threads": 1}
    rv.train(net.copy(), mapped[:9], y[:9], **options)
    assert measure_peak_bytes(lambda: rv.train(net, mapped, y, **options)) < X.size * 4 / 2
    rv.train(clone, X.astype(np.float32), y, **options)
    np.testing.assert_array_equal(flatten_parameters(net), flatten_parameters(clone))


def test_overflow_in_memory_mapped_input_reports_its_index(tmp_path):
    mapped = np.memmap(tmp_path / "X", np.float64, "w+", shape=(9000, 30))
    mapped[8999, 7] = 1e39
    with pytest.raises(ValueError, match="too large for float32, at row 8999, column 7"):
        rv.train(rv.Network([30, 1]), mapped, np.zeros(9000))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("options", [{}, {"early_stopping": True}])
@pytest.mark.parametrize("density", [0.05, 1])
def test_estimator_peak_memory_is_small_fraction_of_input(options, density, rng):
    X = rng.normal(size=(40_000, 150)) * (rng.uniform(size=(40_000, 150)) < density)
    y, model = X[:, 0] > 0, rv.MLPClassifier((32,), max_iter=1, n_jobs=1, **options)
    model.fit(X, y)  # Compiling takes memory too.
    assert measure_peak_bytes(lambda: model.fit(X, y)) < 0.2 * X.nbytes


def test_mostly_zero_dense_input_trains_like_sparse_input(dtype, rng):
    initial_net, X, y = make_network_and_data([131, 50, 3], 500, "relu", "softmax", dtype)
    X = X * (rng.uniform(size=X.shape) < 0.05)
    X[3], X[4] = 1, 0
    results = []
    for inputs, options in [(X, {}), (sparse.csr_array(X), {}), (X, {"measure": True})]:
        net = initial_net.copy()
        rv.train(net, inputs, y, epochs=2, batch_size=230, seed=0, l2=0.01, threads=3, **options)
        results.append(flatten_parameters(net))
    np.testing.assert_array_equal(results[1:], results[:1] * 2)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("should_resume", [True, False])
def test_cached_trainer_matches_new_trainer(convert, should_resume, monkeypatch, rng):
    monkeypatch.setattr(trainer_cache, "_MIN_CACHING_BENEFIT", 0)
    build_calls, build_program = [], trainer._build_program
    monkeypatch.setattr(
        trainer, "_build_program", lambda *args: build_calls.append(1) or build_program(*args)
    )
    net, state, state_pairs = rv.Network([9, 20, 2], normalization="batch", seed=0), None, []
    options = {"epochs": 2, "batch_size": 16, "average": 0.9, "dropout": 0.1, "l2": 0.1, "seed": 0}
    for row_count in (40, 56, 40):
        X, y = convert(rng.normal(size=(row_count, 9))), rng.normal(size=(row_count, 2))
        options |= {"state": state, "sample_weight": rng.uniform(size=row_count)}
        net.weights[0] *= 0.9
        uncached_history = rv.train(clone := net.copy(), X, y, **options)
        history = rv.train(net, X, y, **options)
        np.testing.assert_array_equal(flatten_parameters(net), flatten_parameters(clone))
        assert history.loss == uncached_history.loss
        state = history.state if should_resume else None
        state_pairs.append((history.state, uncached_history.state))
    for actual, expected in state_pairs:
        np.testing.assert_equal(actual, expected)
    assert len(build_calls) == 3 + 1


def test_cached_trainer_uses_reassigned_weights_and_releases_data(monkeypatch):
    monkeypatch.setattr(trainer_cache, "_MIN_CACHING_BENEFIT", 0)
    net, X, y = make_network_and_data([3, 5, 2], 20, dtype="float64")
    rv.train(net, X, y, epochs=1)
    net.weights[0] = net.weights[0] * 2
    clone, X = net.copy(), X.copy()
    for network in (net, clone):
        rv.train(network, X, y, epochs=1, seed=0)
    np.testing.assert_array_equal(flatten_parameters(net), flatten_parameters(clone))
    weak_references = [weakref.ref(X), weakref.ref(net)]
    del X
    gc.collect()
    assert weak_references[0]() is None
    del net
    gc.collect()
    assert weak_references[1]() is None


@pytest.mark.parametrize(
    ("cgroup_line", "limit_file"),
    [("0::/jobs/one", "jobs/memory.max"), ("4:memory:/docker/1", "memory/memory.limit_in_bytes")],
)
def test_available_memory_respects_cgroup_limit(cgroup_line, limit_file, tmp_path, monkeypatch):
    (tmp_path / "cgroup").write_text(f"3:cpu:/\n{cgroup_line}\n")
    for name, limit in {"jobs/one/memory.max": "max", limit_file: 2**27}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{limit}\n")
    system_memory.check_available_memory(2**27, "training")
    monkeypatch.setattr(system_memory, "_CGROUP_FILE", tmp_path / "cgroup")
    monkeypatch.setattr(system_memory, "_CGROUP_ROOT", tmp_path)
    with pytest.raises(MemoryError, match=r"training needs 0\.1 GiB"):
        system_memory.check_available_memory(2**27, "training")
