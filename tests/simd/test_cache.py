"""The disk cache of machine code, tested from subprocesses."""

import shutil
import sys
from pathlib import Path

import pytest

import ranvier

TRAIN_SCRIPT = """
    import sys
    import ranvier as rv

    net = rv.Network([2, 8, 1], seed=0)
    for _ in range(2):
        history = rv.train(net, [[0, 1], [1, 0], [1, 1]], [1, 1, 0], seed=0)
    print(history.loss[-1], net([1, 1]))
    print("numba" in sys.modules)
"""

RELU_SCRIPT = """
    from ranvier import activations
    print(activations.relu([-1.0, 2.0]).tolist())
"""

KERNEL_SCRIPT = """
    from ranvier.simd.kernel import Kernel
    from ranvier.simd.memory import allocate

    def formula(x):
        return x + {shift}

    @Kernel
    def apply(matrix):
        matrix[0, 0] = formula(matrix[0, 0])

    zeros = allocate(1, 1, "float64")
    apply(zeros).run()
    print(zeros.item())
"""

SCALAR_FUNCTION_SCRIPT = """
    from ranvier.simd.scalar_jit import ScalarFunction

    OFFSET = {offset}

    @ScalarFunction
    def inner(x: int) -> int:
        return x * {factor} + OFFSET

    @ScalarFunction
    def outer(x: int) -> int:
        return inner(x)

    print(outer(10))
"""


def stat_entries(directory):
    """Map each file to its inode and modification time, which change if it is rewritten."""
    files = [path for path in directory.rglob("*") if path.is_file()]
    return {path: (path.stat().st_ino, path.stat().st_mtime_ns) for path in files}


@pytest.fixture(scope="module")
def populated_cache(python, tmp_path_factory):
    """A cache directory, and the results of the two concurrent processes that populated it."""
    directory = tmp_path_factory.mktemp("cache")
    processes = [python.start(TRAIN_SCRIPT, NUMBA_CACHE_DIR=directory) for _ in range(2)]
    return directory, [python.finish(process) for process in processes]


def test_concurrent_processes_with_empty_cache_give_equal_results(populated_cache):
    directory, results = populated_cache
    assert len({result.stdout.splitlines()[0] for result in results}) == 1
    assert {path.suffix for path in stat_entries(directory)} == {".bin"}


def test_first_training_prints_compilation_notice_once(populated_cache):
    assert max(result.stderr.lower().count("compiling") for result in populated_cache[1]) == 1


def test_warm_cache_skips_compilation_and_notice(populated_cache, python):
    directory, (first, _) = populated_cache
    before = stat_entries(directory)
    result = python.run(TRAIN_SCRIPT, NUMBA_CACHE_DIR=directory)
    output, imported_numba = result.stdout.splitlines()
    assert output == first.stdout.splitlines()[0]
    assert imported_numba == "False"
    assert result.stderr == ""
    assert stat_entries(directory) == before


def test_relocated_cache_is_reused(populated_cache, python, tmp_path):
    moved = shutil.copytree(populated_cache[0], tmp_path / "moved")
    before = stat_entries(moved)
    python.run(TRAIN_SCRIPT, NUMBA_CACHE_DIR=moved)
    assert stat_entries(moved) == before


def test_kernel_is_recompiled_when_formula_changes(python, tmp_path):
    for shift in (2, 3):
        result = python.run(KERNEL_SCRIPT.format(shift=shift), NUMBA_CACHE_DIR=tmp_path)
        assert float(result.stdout) == shift
    assert len(stat_entries(tmp_path)) == 2


def test_builtin_kernel_is_recompiled_when_source_file_changes(python, tmp_path):
    package = shutil.copytree(Path(ranvier.__file__).parent, tmp_path / "ranvier")
    code = """
        from ranvier.simd import bfloat16, memory

        out, ones = (memory.allocate(2, 1, "float32") for _ in range(2))
        ones[:] = 1
        bfloat16.pack_row_pairs(out, ones).run()
        print(out[0, 0] > 0)
    """
    variables = {"PYTHONPATH": tmp_path, "NUMBA_CACHE_DIR": tmp_path / "cache"}
    assert python.run(code, **variables).stdout == "True\n"
    with (package / "simd" / "vector.py").open("a") as file:
        file.write("Vector.to_bits = lambda x, bits=Vector.to_bits: bits(-x)")
    assert python.run(code, **variables).stdout == "False\n"


def test_scalar_function_is_recompiled_when_callee_changes(python, tmp_path):
    for factor, offset in [(2, 0), (3, 0), (3, 1)]:
        result = python.run(
            SCALAR_FUNCTION_SCRIPT.format(factor=factor, offset=offset), NUMBA_CACHE_DIR=tmp_path
        )
        assert int(result.stdout) == 10 * factor + offset


@pytest.mark.parametrize(
    "variables", [{"NUMBA_DISABLE_JIT": 1}, {"NUMBA_OPT": 0, "NUMBA_DEBUGINFO": 1}], ids=" ".join
)
def test_numba_debug_variables_do_not_affect_scalar_function(variables, python, tmp_path):
    code = SCALAR_FUNCTION_SCRIPT.format(factor=2, offset=1)
    assert python.run(code, NUMBA_CACHE_DIR=tmp_path, **variables).stdout == "21\n"
    assert python.run(code, NUMBA_CACHE_DIR=tmp_path).stdout == "21\n"


def test_corrupt_entry_is_replaced(python, tmp_path):
    python.run(RELU_SCRIPT, NUMBA_CACHE_DIR=tmp_path)
    original = {entry: entry.read_bytes() for entry in stat_entries(tmp_path)}
    assert original
    for corrupt in (lambda _: b"", lambda code: code[:100], lambda code: code[:-50] + b"?" * 50):
        for entry, code in original.items():
            entry.write_bytes(corrupt(code))
        assert python.run(RELU_SCRIPT, NUMBA_CACHE_DIR=tmp_path).stdout == "[0.0, 2.0]\n"
        assert {entry: entry.read_bytes() for entry in stat_entries(tmp_path)} == original


def test_unwritable_cache_does_not_affect_results(python, tmp_path):
    # Root ignores permissions, but cannot create a directory inside a file.
    (tmp_path / "file").touch()
    assert (
        python.run(RELU_SCRIPT, NUMBA_CACHE_DIR=tmp_path / "file" / "cache").stdout
        == "[0.0, 2.0]\n"
    )


@pytest.mark.skipif(sys.platform != "linux", reason="uses XDG_CACHE_HOME")
def test_numba_cache_dir_overrides_user_cache_directory(python, tmp_path):
    home, override = tmp_path / "home", tmp_path / "chosen"
    python.run(RELU_SCRIPT, XDG_CACHE_HOME=home, NUMBA_CACHE_DIR=override)
    assert stat_entries(override)
    assert not stat_entries(home)
    python.run(RELU_SCRIPT, XDG_CACHE_HOME=home, NUMBA_CACHE_DIR="")
    assert stat_entries(home / "ranvier")
