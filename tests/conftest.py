import gc
import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

TESTS = Path(__file__).parent
SUBPROCESS_TIMEOUT_SECONDS = 180
"""The timeout only detects a hung subprocess. No test measures speed."""
GC_THRESHOLD = 50_000
"""The default of 2,000 allocations repeatedly traverses the objects of the imported libraries."""
SHORT_EPOCH_COUNT, MINIMAL_EPOCH_COUNT = 25, 8
SLOWEST_FILES = (
    "simd/test_cpu_targets.py",
    "test_docs.py",
    "simd/test_cache.py",
    "out_of_core/test_alignment.py",
    "out_of_core/test_cluster.py",
    "simd/test_lowering.py",
    "training/test_process.py",
    "out_of_core/test_checkpoints.py",
    "diagnosis/test_cases.py",
)
DASK_CONFIG = {
    # Periodic monitoring costs more CPU time than the small tasks of these tests.
    "distributed.worker.profile.enabled": False,
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.admin.system-monitor.interval": "1h",
    "distributed.admin.tick.interval": "1s",
    "distributed.worker.memory.monitor-interval": "1h",
    "distributed.worker.multiprocessing-method": "forkserver"
    if sys.platform == "linux"
    else "spawn",
}
PRELOADED_MODULES = ["ranvier.cluster.estimators"]
"""The fork server imports these once, for all the workers that start or restart."""


def pytest_configure():
    gc.set_threshold(GC_THRESHOLD)


def pytest_collection_modifyitems(items):
    """Run `SLOWEST_FILES` first under pytest-xdist, so that its workers finish together."""
    if "PYTEST_XDIST_WORKER" in os.environ:
        ranks = {TESTS / name: rank for rank, name in enumerate(SLOWEST_FILES)}
        items.sort(key=lambda item: ranks.get(item.path, len(ranks)))


class SubprocessRunner:
    """Runs code in a subprocess that can import `reference`. Keywords set environment variables."""

    def start(self, code, stderr=subprocess.PIPE, **variables):
        path = os.pathsep.join(filter(None, [str(TESTS), os.environ.get("PYTHONPATH")]))
        overrides = {name: str(value) for name, value in variables.items()}
        preamble = f"import gc; gc.set_threshold({GC_THRESHOLD})\n"
        return subprocess.Popen(
            [sys.executable, "-c", preamble + textwrap.dedent(code)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=stderr,
            cwd=TESTS.parent,
            env=os.environ | {"PYTHONPATH": path, "PYTHONIOENCODING": "utf-8"} | overrides,
            encoding="utf-8",
        )

    def finish(self, process):
        """Wait for ``process``, assert that its exit status is 0, and return its output."""
        with process:
            try:
                stdout, stderr = process.communicate(timeout=SUBPROCESS_TIMEOUT_SECONDS)
            finally:
                process.kill()
        assert process.returncode == 0, f"{stdout}\n{stderr}"
        return subprocess.CompletedProcess(process.args, 0, stdout, stderr)

    def run(self, code, **variables):
        return self.finish(self.start(code, **variables))


@pytest.fixture(scope="session")
def python():
    return SubprocessRunner()


@pytest.fixture(scope="session")
def torch():
    return pytest.importorskip("torch")


def limit_epochs(monkeypatch, epoch_count):
    for name in ("_MAX_EPOCHS", "_MAX_REFIT_EPOCHS"):
        monkeypatch.setattr(f"ranvier.recipe.portfolio.{name}", epoch_count)


@pytest.fixture
def short_training(monkeypatch):
    """Limit the recipe to `SHORT_EPOCH_COUNT` epochs, for tests that do not measure its accuracy.

    A small table otherwise trains for hundreds. Fixtures of a wider scope are not affected.
    """
    limit_epochs(monkeypatch, SHORT_EPOCH_COUNT)
    monkeypatch.setattr("ranvier.recipe.portfolio._SYNTHETIC_ROWS_PER_UNIT", 3000)


@pytest.fixture
def minimal_training(short_training, monkeypatch):
    """`short_training` with `MINIMAL_EPOCH_COUNT` epochs, for tests with many or streamed fits."""
    limit_epochs(monkeypatch, MINIMAL_EPOCH_COUNT)


@pytest.fixture(scope="module")
def dask_config():
    """Apply `DASK_CONFIG`, and yield the multiprocessing context that starts Dask's workers."""
    # Imported here, since the subprocesses that rerun the engine's tests also load this file.
    import dask
    from distributed.utils import get_mp_context

    # A nanny sets its workers' variables, such as OMP_NUM_THREADS, in this process too.
    with dask.config.set(DASK_CONFIG), mock.patch.dict(os.environ):
        context = get_mp_context()
        context.set_forkserver_preload(PRELOADED_MODULES)
        yield context


@pytest.fixture
def sigint_handler():
    """Make SIGINT raise KeyboardInterrupt. A shell's background job starts with it ignored."""
    original_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, original_handler)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(params=["float32", "float64"])
def dtype(request):
    return np.dtype(request.param)
