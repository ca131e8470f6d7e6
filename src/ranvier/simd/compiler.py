"""Compilation of LLVM IR to a function address, through the disk cache.

A cache key hashes every input of the compilation, so an entry cannot be stale.
"""

import contextlib
import contextvars
import functools
import hashlib
import os
import sys
import threading
from collections.abc import Callable, Iterator

import llvmlite
import llvmlite.binding as llvm

from ranvier.simd import cache
from ranvier.simd.target import Target, get_host_target

ENTRY_SYMBOL = "entry"
"""The name of the one function that a compiled module exports."""

_OPTIMIZATION_LEVEL = 2
_REVISION = 1
"""Increment with any change to how IR is compiled, here or in `scalar_jit`."""
_lock = threading.RLock()
_should_report = contextvars.ContextVar("should_report", default=False)
_addresses: dict[str, int] = {}
_engines: list[llvm.ExecutionEngine] = []  # These own the loaded code.

if sys.platform != "win32":
    # A child forked during compilation would inherit locks that are never released.
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )


@contextlib.contextmanager
def report_compilation() -> Iterator[None]:
    """Print a notice to stderr, once per process, if the enclosed code misses the cache."""
    token = _should_report.set(True)
    try:
        yield
    finally:
        _should_report.reset(token)


def load(identity: str, generate_ir: Callable[[], str]) -> int:
    """Return the address of `ENTRY_SYMBOL` in ``generate_ir()``; ``identity`` is its cache key."""
    target = get_host_target()
    key_fields = (identity, target, llvmlite.__version__, _REVISION)
    key = hashlib.sha256(repr(key_fields).encode()).hexdigest()
    with _lock:
        if key not in _addresses:
            _check_executable_memory()
            code = cache.read_entry(key)
            if code is None:
                if _should_report.get():
                    _print_compilation_notice()
                code = create_target_machine(target).emit_object(optimize(generate_ir(), target))
                cache.write_entry(key, code)
            _addresses[key] = _link_object(code)
        return _addresses[key]


def generate_assembly(source: str, target: Target) -> str:
    """Compile the LLVM IR ``source`` to assembly for ``target``, which need not be the host."""
    with _lock:
        return str(create_target_machine(target).emit_assembly(optimize(source, target)))


def create_target_machine(target: Target) -> llvm.TargetMachine:
    _initialize_llvm()
    return llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=target.cpu, features=target.features, opt=_OPTIMIZATION_LEVEL, jit=True
    )


def optimize(source: str, target: Target) -> llvm.ModuleRef:
    machine = create_target_machine(target)
    module = llvm.parse_assembly(source, llvm.create_context())
    module.triple, module.data_layout = target.triple, str(machine.target_data)
    for symbol in (*module.functions, *module.global_variables):
        if not symbol.is_declaration and symbol.name != ENTRY_SYMBOL:
            symbol.linkage = "internal"
    module.verify()
    # The IR is already vectorised and unrolled.
    options = llvm.create_pipeline_tuning_options(_OPTIMIZATION_LEVEL)
    options.loop_vectorization = options.slp_vectorization = False
    options.loop_unrolling = options.loop_interleaving = False
    passes = llvm.create_pass_builder(machine, options)
    passes.getModulePassManager().run(module, passes)
    return module


@functools.cache
def _print_compilation_notice() -> None:
    try:
        cache.prepare_directory()
        outcome = "later runs reuse the result"
    except OSError as error:
        outcome = f"no cache is used ({error}); set NUMBA_CACHE_DIR to a private directory"
    print(f"ranvier: compiling for this processor; {outcome}", file=sys.stderr)


def _check_executable_memory() -> None:
    """LLVM ignores a failure to make its code executable, and the first call would then crash."""
    try:
        llvm.check_jit_execution()
    except OSError as error:
        raise OSError(
            error.errno,
            "Ranvier compiles machine code at run time, and this process cannot allocate executable"
            " memory. Allow it in the security policy (systemd's MemoryDenyWriteExecute, SELinux's"
            " execmem), or export the model to ONNX on another machine",
        ) from error


@functools.cache
def _initialize_llvm() -> None:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()


def _link_object(code: bytes) -> int:
    machine = create_target_machine(get_host_target())
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    _engines.append(engine)
    return int(engine.get_function_address(ENTRY_SYMBOL))
