"""Assembly generated for each supported target, whatever the host CPU."""

import functools
import gc
import importlib
import inspect
import re

import numpy as np
import pytest
from reference import get_output_activation, make_network_and_data
from scipy import sparse

import ranvier as rv
from ranvier import activations, losses, optimizers
from ranvier.simd import compiler
from ranvier.simd.arrays.loops import make_elementwise_loop
from ranvier.simd.gemm import gemm_kernel
from ranvier.simd.kernel import Kernel
from ranvier.simd.memory import allocate
from ranvier.simd.scalar_jit import ScalarFunction
from ranvier.simd.sparse_gemm import sparse_gemm
from ranvier.simd.target import Target

NEON = Target("aarch64-unknown-linux-gnu", "neoverse-n1", "+neon")
AVX512 = Target("x86_64-unknown-linux-gnu", "skylake-avx512", "+avx,+avx2,+fma,+avx512f")
AVX2 = Target("x86_64-unknown-linux-gnu", "haswell", "+avx,+avx2,+fma")
APPLE = Target("arm64-apple-darwin", "apple-m1", "+neon")
WINDOWS = Target("x86_64-pc-windows-msvc", "haswell", "+avx,+avx2,+fma")

VECTOR_PATTERNS = {NEON: r"\bv\d+\.(4s|2d|16b)|\bq\d+", AVX512: "%zmm", AVX2: "%ymm"}
FMA_PATTERNS = {NEON: r"\bfmla\s", AVX512: r"\bvfmadd.*%zmm", AVX2: r"\bvfmadd.*%ymm"}
INDEX_KERNELS = {"_select_rows", "_prefetch_rows", "prefetch"}
"""These compute indices and addresses, one at a time."""
STACK_PATTERN = r"\(%rsp\)|\[sp\b"


def parametrize_targets(*targets):
    return pytest.mark.parametrize("target", targets, ids=lambda target: target.cpu)


def find_instances(cls):
    importlib.import_module("ranvier.training")
    instances = (instance for instance in gc.get_objects() if type(instance) is cls)
    return [
        instance for instance in instances if instance.function.__module__.startswith("ranvier.")
    ]


@functools.cache
def generate_kernel_assembly(kernel, variant, target):
    return compiler.generate_assembly(kernel.generate_ir(variant, target), target)


def find_external_functions(source, target):
    """Return the functions that the optimised IR declares, except LLVM intrinsics."""
    functions = compiler.optimize(source, target).functions
    return {f.name for f in functions if f.is_declaration and not f.name.startswith("llvm.")}


def find_innermost_loops(assembly):
    """Yield the basic blocks that branch to their own label."""
    _, *parts = re.split(r"^(\.?LBB\w+):", assembly, flags=re.MULTILINE)
    for label, block in zip(parts[::2], parts[1::2], strict=True):
        if jump := re.search(re.escape(label) + r"\b", block):
            yield block[: jump.end()]


@pytest.fixture(scope="module")
def variants():
    """The (kernel, variant) pairs that cover every activation, loss and optimiser."""
    kernels = find_instances(Kernel)
    with pytest.MonkeyPatch.context() as patch:
        for kernel in kernels:
            patch.setattr(kernel, "variants", {})
        for name in activations.names():
            net, X, y = make_network_and_data([2, 3, 2], 4, name, dtype="float32")
            net.gradients(X, y)
        for dtype in ("float32", "float64"):
            activations.softmax(np.ones(3, dtype))
            for loss in losses.names():
                net, X, y = make_network_and_data(
                    [2, 3, 2], 1200, output=get_output_activation(loss), dtype=dtype
                )
                net.gradients(X, y, loss)
            net(X)
            for normalization, inputs in (("batch", X), ("layer", sparse.csr_array(X))):
                normalized = rv.Network([2, 3, 2], dtype=dtype, normalization=normalization)
                rv.train(
                    normalized, inputs, X, dropout=0.1, l2=0.1, clip_norm=1, average=0.9, epochs=1
                )
            matrix = allocate(40, 40, dtype)
            for right in (matrix, matrix.T):
                sparse_gemm(matrix, matrix, right)
            for optimizer in optimizers.names():
                rv.train(net, X, y, optimizer=optimizer, epochs=1, batch_size=None)
        return [(kernel, variant) for kernel in kernels for variant in kernel.variants]


@parametrize_targets(NEON, AVX512)
def test_every_kernel_is_vectorized_and_allocation_free(target, variants):
    assert len(variants) > len(activations.names())
    for kernel, variant in variants:
        assembly = generate_kernel_assembly(kernel, variant, target)
        is_vectorized = bool(re.search(VECTOR_PATTERNS[target], assembly))
        assert is_vectorized or kernel.function.__name__ in INDEX_KERNELS, (
            kernel.function,
            variant,
        )
        # The only external calls are the libm fallbacks of sin and cos for large arguments.
        if re.search(r"^\s+(callq?|blr?)\s", assembly, re.MULTILINE):
            assert re.search(r"\b(sin|cos|sincos)f?\b", assembly), (kernel.function, variant)


@parametrize_targets(NEON, AVX512)
def test_every_elementwise_loop_is_vectorized(target):
    for activation in map(activations.get, activations.names()):
        if isinstance(activation, activations.Elementwise):

            def sum_outputs(*arguments, formula=activation.formula):
                value, derivative = formula(*arguments)
                return value + derivative

            parameter_count, dtype = len(activation.parameters), np.dtype("float64")
            source = make_elementwise_loop(sum_outputs, parameter_count).generate_ir(dtype, target)
            assert re.search(VECTOR_PATTERNS[target], compiler.generate_assembly(source, target)), (
                activation
            )


@parametrize_targets(NEON, AVX512, AVX2)
def test_gemm_inner_loops_do_not_spill_registers(target, variants):
    gemm_variants = [variant for kernel, variant in variants if kernel is gemm_kernel]
    assert gemm_variants
    for variant in gemm_variants:
        loops = find_innermost_loops(generate_kernel_assembly(gemm_kernel, variant, target))
        counts = {loop: len(re.findall(FMA_PATTERNS[target], loop)) for loop in loops}
        assert max(counts.values()) >= target.register_count * 3 // 4
        for loop in filter(counts.get, counts):
            for line in loop.splitlines():
                assert not (
                    re.search(STACK_PATTERN, line) and re.search(VECTOR_PATTERNS[target], line)
                ), loop


@pytest.mark.parametrize(
    ("target", "other_os_target"), [(NEON, APPLE), (AVX512, WINDOWS)], ids=["Arm", "x86"]
)
def test_every_scalar_function_compiles_without_runtime_calls(target, other_os_target):
    functions = [
        function
        for function in find_instances(ScalarFunction)
        if inspect.signature(function.function, eval_str=True).return_annotation is int
    ]
    assert functions
    assembly = ""
    for function in functions:
        source = function.generate_ir(target)
        assert find_external_functions(source, target) <= {"ranvier_yield"}
        assert compiler.ENTRY_SYMBOL in compiler.generate_assembly(source, other_os_target)
        assembly += compiler.generate_assembly(source, target)
    assert ("fpcr" if target.is_arm else "ldmxcsr") in assembly.lower()
