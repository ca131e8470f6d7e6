"""An interpreter that evaluates a traced formula's LLVM instructions with NumPy functions.

The input can be any object that implements NumPy's protocols, such as a graph builder's tensor.
Multiply-adds are not fused.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir

from ranvier.simd.exp_log import get_rounding_constant
from ranvier.simd.kernel import create_entry_function
from ranvier.simd.target import get_host_target
from ranvier.simd.trace import trace_into
from ranvier.simd.vector import Vector, as_vector

_NUMPY_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "fadd": np.add,
    "fsub": np.subtract,
    "fmul": np.multiply,
    "fdiv": np.divide,
    "fneg": np.negative,
    "fmuladd": lambda a, b, c: a * b + c,
    "fabs": np.absolute,
    "copysign": lambda magnitude, sign: np.where(sign < 0, -abs(magnitude), abs(magnitude)),
    "olt": np.less,
    "ole": np.less_equal,
    "ogt": np.greater,
    "oge": np.greater_equal,
    "oeq": np.equal,
    "une": np.not_equal,
    "select": np.where,
}


def interpret_formula(
    formula: Callable[..., Vector], x: Any, constants: Sequence[float], dtype: np.dtype[Any]
) -> Any:
    """Evaluate a branch-free ``formula(x, *constants)``; only `Exponential` may use bitcasts.

    >>> from ranvier.simd.exp_log import exp_nonpositive
    >>> formula = lambda x, a: exp_nonpositive(x * a).value()
    >>> interpret_formula(formula, np.array([0.0, 1.0]), [-1.0], np.dtype(float))
    array([1.        , 0.36787944])
    """
    with trace_into(create_entry_function(get_host_target()), get_host_target(), dtype):
        placeholder = as_vector(0) + 0
        result = formula(placeholder, *map(as_vector, constants))
        bias = get_rounding_constant(placeholder) + (np.finfo(dtype).maxexp - 1)
    values = {id(placeholder.ir): x}

    def get_value(instruction: ir.Value) -> Any:
        if id(instruction) not in values:
            values[id(instruction)] = evaluate(instruction)
        return values[id(instruction)]

    def evaluate(instruction: ir.Value) -> Any:
        if isinstance(instruction, ir.Constant):
            return dtype.type(instruction.constant[0].constant)
        name, operands = _decode_instruction(instruction)
        if name == "select" and (min_max := _match_min_max(*operands)):
            return min_max(*map(get_value, operands[1:]))
        if name == "bitcast" and _decode_instruction(operands[0])[0] == "shl":
            # 2^n, built by shifting the integer n into the exponent field.
            rounded = operands[0].operands[0].operands[0]
            return np.power(dtype.type(2), get_value(rounded) - get_value(bias.ir))
        if name not in _NUMPY_FUNCTIONS:
            raise NotImplementedError(f"formula uses the unsupported LLVM instruction {name!r}")
        return _NUMPY_FUNCTIONS[name](*map(get_value, operands))

    with np.errstate(all="ignore"):
        return get_value(result.ir)


def _decode_instruction(instruction: ir.Instruction) -> tuple[str, Sequence[ir.Value]]:
    if isinstance(instruction, ir.CallInstr):
        return instruction.callee.name.split(".")[1], instruction.args
    is_comparison = isinstance(instruction, ir.CompareInstr)
    return instruction.op if is_comparison else instruction.opname, instruction.operands


def _match_min_max(condition: ir.Value, if_true: ir.Value, if_false: ir.Value) -> np.ufunc | None:
    """Recognise the compare and select that `maximum` and `minimum` emit."""
    name, operands = _decode_instruction(condition)
    if operands[0] is if_false and operands[1] == if_true:
        return {"olt": np.maximum, "ogt": np.minimum}.get(name)
    return None
