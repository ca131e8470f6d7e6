"""SIMD code generation from traced Python: the only package that uses LLVM."""

from ranvier.simd import sources  # noqa: F401  # Records file status before any kernel is imported.
