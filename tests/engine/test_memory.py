"""Memory safety of the kernels, checked in a subprocess with the `guard_pages` plugin."""

import signal
import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="Windows has no mprotect.")

WRITE_TEST_SOURCE = """
import resource

import numpy as np

from ranvier.engine import kernels
from ranvier.engine.batch_partition import BatchPartition, Buffer
from ranvier.simd.memory import items_per_cache_line


def test_write_to_last_row():
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    size = items_per_cache_line(np.float32)  # A square buffer of this size has no padding.
    matrix = Buffer(BatchPartition(size, np.float32), size, shared=True).full_matrix
    out = np.lib.stride_tricks.as_strided(matrix[-1], (size + {overrun},))
    kernels.copy(out, np.ones(len(out), np.float32)).run()
    assert matrix[-1].all()
"""


def start_pytest_with_guard_pages(python, *paths):
    arguments = ["-q", "-p", "guard_pages", "-p", "no:cacheprovider", *map(str, paths)]
    return python.start(f"import pytest; exit(pytest.main({arguments}))", PYTEST_ADDOPTS="")


def start_write_test(python, directory, overrun):
    """Run a kernel that writes ``overrun`` elements past the end of an engine buffer."""
    path = directory / "test_write.py"
    path.write_text(WRITE_TEST_SOURCE.format(overrun=overrun), encoding="utf-8")
    return start_pytest_with_guard_pages(python, path)


def test_guard_pages_allow_write_to_last_element(python, tmp_path):
    assert "1 passed" in python.finish(start_write_test(python, tmp_path, overrun=0)).stdout


def test_guard_pages_kill_process_on_one_element_overrun(python, tmp_path):
    process = start_write_test(python, tmp_path, overrun=1)
    # `finish` fails with the child's output, which holds faulthandler's traceback.
    with pytest.raises(AssertionError, match="in test_write_to_last_row"):
        python.finish(process)
    assert -process.returncode in (signal.SIGSEGV, signal.SIGBUS)


def test_kernels_make_no_out_of_bounds_or_use_after_free_access(python):
    names = ["engine/test_prediction.py", "engine/test_shapes.py", "recipe/test_embedding.py"]
    names.append("engine/test_lazy_table.py")
    process = start_pytest_with_guard_pages(python, *(f"tests/{name}" for name in names))
    assert " passed" in python.finish(process).stdout
