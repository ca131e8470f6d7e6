"""The compilation cache during an upgrade, with unsafe permissions, and in restricted processes."""

import functools
import os
import shutil
import stat
import sys
from pathlib import Path

import pytest

import ranvier
from ranvier import activations
from ranvier.simd import cache, sources
from ranvier.simd.kernel import Kernel, _get_builtin_name
from ranvier.simd.memory import allocate

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="uses POSIX permissions")

UPGRADE_SCRIPT = """
    from pathlib import Path
    from ranvier.simd import memory, vector

    def upgrade():
        with Path(vector.__file__).with_name("{module}.py").open("a") as file:
            file.write("\\nfrom ranvier.simd.vector import Vector\\n")
            file.write("Vector.to_bits = lambda x, bits=Vector.to_bits: bits(-x)\\n")

    {before_import}
    from ranvier.simd import bfloat16
    out, ones = (memory.allocate(2, 1, "float32") for _ in range(2))
    ones[:] = 1
    bfloat16.pack_row_pairs(out, ones).run()
    print(out[0, 0] > 0)
"""


@pytest.fixture
def package_variables(tmp_path):
    shutil.copytree(Path(ranvier.__file__).parent, tmp_path / "ranvier")
    return {"PYTHONPATH": tmp_path, "NUMBA_CACHE_DIR": tmp_path / "cache"}


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    """A cache that holds one entry."""
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "outer" / "inner"))
    cache.write_entry("key", b"code")
    assert cache.read_entry("key") == b"code"
    return tmp_path / "outer" / "inner" / "ranvier"


def test_code_imported_before_an_upgrade_is_not_cached_for_the_new_version(
    python, package_variables
):
    during = UPGRADE_SCRIPT.format(module="vector", before_import="upgrade()")
    after = UPGRADE_SCRIPT.format(module="vector", before_import="")
    assert python.run(during, **package_variables).stdout == "True\n"
    assert python.run(after, **package_variables).stdout == "False\n"


def test_code_imported_after_an_upgrade_is_not_cached_for_the_old_version(
    python, package_variables, tmp_path
):
    path = tmp_path / "ranvier" / "simd" / "bfloat16.py"
    original = path.read_bytes()
    during = UPGRADE_SCRIPT.format(module="bfloat16", before_import="upgrade()")
    after = UPGRADE_SCRIPT.format(module="bfloat16", before_import="")
    assert python.run(during, **package_variables).stdout == "False\n"
    path.write_bytes(original)
    assert python.run(after, **package_variables).stdout == "True\n"


def test_unchanged_source_files_have_a_digest():
    assert sources.get_source_digest()


def test_function_that_wraps_a_builtin_formula_is_keyed_by_its_own_code():
    assert _get_builtin_name(activations.relu.formula)

    @functools.wraps(activations.relu.formula)
    def increment(matrix):
        matrix[0, 0] = matrix[0, 0] + 1

    increment.__code__ = increment.__code__.replace(co_qualname="increment")
    assert _get_builtin_name(increment) is None
    values = allocate(1, 1, "float64")
    Kernel(increment)(values).run()
    assert values.item() == 1


@posix_only
def test_created_directories_and_entries_are_private(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "outer" / "inner"))
    umask = os.umask(0)
    try:
        cache.write_entry("key", b"code")
    finally:
        os.umask(umask)
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in tmp_path.rglob("*")}
    assert modes == {"outer": 0o700, "inner": 0o700, "ranvier": 0o700, "key.bin": 0o600}


@posix_only
@pytest.mark.parametrize("mode", [0o770, 0o707])
@pytest.mark.parametrize("relative_path", ["key.bin", ".", "..", "../.."])
def test_entry_that_other_users_could_write_is_not_read(cache_directory, relative_path, mode):
    (cache_directory / relative_path).chmod(mode)
    assert cache.read_entry("key") is None


@posix_only
@pytest.mark.parametrize("relative_path", ["key.bin", ".", "../.."])
def test_entry_that_another_user_owns_is_not_read(cache_directory, relative_path):
    if os.geteuid() != 0:
        pytest.skip("only root can change a file's owner")
    os.chown(cache_directory / relative_path, 12345, -1)
    assert cache.read_entry("key") is None


@posix_only
def test_sticky_bit_protects_a_parent_but_not_the_cache_directory(cache_directory):
    cache_directory.parent.chmod(0o1777)
    assert cache.read_entry("key") == b"code"
    cache_directory.chmod(0o1777)
    assert cache.read_entry("key") is None
    cache.write_entry("other", b"code")
    assert [path.name for path in cache_directory.iterdir()] == ["key.bin"]


@posix_only
def test_symbolic_link_is_checked_at_its_target(cache_directory, tmp_path, monkeypatch):
    (tmp_path / "link").symlink_to(cache_directory.parent)
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "link"))
    assert cache.read_entry("key") == b"code"
    (tmp_path / "outer").chmod(0o777)
    assert cache.read_entry("key") is None


@posix_only
@pytest.mark.parametrize("is_set", [False, True])
def test_user_without_a_home_directory_runs_without_a_cache(python, tmp_path, is_set):
    code = f"""
        import os, pwd
        from ranvier import activations
        from ranvier.simd.compiler import report_compilation

        pwd.getpwuid = {{}}.__getitem__
        if not {is_set}:
            del os.environ["HOME"]
        with report_compilation():
            print(activations.relu([-1.0, 2.0]).tolist())
    """
    result = python.run(code, HOME=tmp_path / "absent", XDG_CACHE_HOME="", NUMBA_CACHE_DIR="")
    assert result.stdout == "[0.0, 2.0]\n"
    assert "home directory" in result.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(sys.platform != "linux", reason="uses prctl")
def test_denied_executable_memory_raises_an_error(python):
    result = python.run("""
        import ctypes
        PR_SET_MDWE, PR_MDWE_REFUSE_EXEC_GAIN = 65, 1
        if ctypes.CDLL(None).prctl(PR_SET_MDWE, PR_MDWE_REFUSE_EXEC_GAIN, 0, 0, 0):
            print("unsupported")
            raise SystemExit
        import ranvier as rv

        for call in (
            lambda: rv.activations.relu([1.0]),
            lambda: rv.Network([1, 1])([1.0]),
            lambda: rv.train(rv.Network([1, 1]), [[1.0]], [1.0]),
        ):
            try:
                call()
            except OSError as error:
                print(error)
    """)
    if result.stdout == "unsupported\n":
        pytest.skip("PR_SET_MDWE needs Linux 6.3")
    assert result.stdout.count("cannot allocate executable memory") == 3
