"""Reruns the kernel and engine tests with the vector width and tile shape of other CPUs."""

import pytest

from ranvier.simd.target import get_host_target

SUITE_SCRIPT = """
    import sys, pytest
    from ranvier.simd.target import get_host_target

    if {overrides}:
        # Scalar code does not depend on the shape, so the host's cache entries serve.
        from ranvier.engine import loop, scheduler, workspace

        for function in (loop.run_batches, scheduler._worker_loop, workspace._run_blocks):
            function.load()
    vars(get_host_target()).update({overrides})
    assert (get_host_target().vector_bytes, get_host_target().register_count) == {shape}
    sys.exit(pytest.main([
        "-q", "-x", "-p", "no:cacheprovider", "tests/simd/test_kernels.py",
        "tests/engine/test_shapes.py", "tests/engine/test_threads.py",
        "tests/engine/test_sparse_gemm.py",
    ]))
"""


def skip_if_host_shape(vector_bytes, register_count):
    host = get_host_target()
    is_host_shape = (host.vector_bytes, host.register_count) == (vector_bytes, register_count)
    return pytest.mark.skipif(is_host_shape, reason="the main run tests the host's shape")


@skip_if_host_shape(32, 16)
@pytest.mark.skipif(not get_host_target().has_feature("avx2"), reason="requires AVX2")
def test_suite_passes_with_avx2(python):
    python.run(
        SUITE_SCRIPT.format(overrides={}, shape=(32, 16)),
        NUMBA_CPU_NAME="haswell",
        NUMBA_CPU_FEATURES="+avx,+avx2,+fma",
        PYTEST_ADDOPTS="",
    )


def test_suite_passes_with_generic_cpu(python):
    python.run(
        SUITE_SCRIPT.format(overrides={}, shape=(16, 32 if get_host_target().is_arm else 16)),
        NUMBA_CPU_NAME="generic",
        NUMBA_CPU_FEATURES="",
        PYTEST_ADDOPTS="",
    )


@pytest.mark.parametrize(
    "vector_bytes",
    [
        pytest.param(64, id="AVX-512", marks=skip_if_host_shape(64, 32)),
        pytest.param(16, id="NEON", marks=skip_if_host_shape(16, 32)),
    ],
)
def test_suite_passes_with_32_registers(vector_bytes, python):
    """LLVM splits vectors that are too wide, so any tile shape runs on any CPU."""
    overrides = {"vector_bytes": vector_bytes, "register_count": 32}
    python.run(
        SUITE_SCRIPT.format(overrides=overrides, shape=(vector_bytes, 32)), PYTEST_ADDOPTS=""
    )


def test_compilation_succeeds_when_cpu_feature_detection_fails(python):
    result = python.run("""
        import llvmlite.binding as llvm

        def fail():
            raise RuntimeError("failed to get host cpu features.")

        llvm.get_host_cpu_features = fail
        from ranvier import activations
        print(activations.relu([-1.0, 2.0]).tolist())
    """)
    assert result.stdout == "[0.0, 2.0]\n"
