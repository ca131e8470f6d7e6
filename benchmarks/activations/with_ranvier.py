"""Ranvier, and an array copy, which measures the cost of allocation and memory traffic."""

from benchmarks.activations.cases import ActivationCase, Call
from ranvier import activations


def make_call(case: ActivationCase) -> Call:
    function = activations.get(case.name)
    if case.length:
        return function.vjp if case.is_derivative else function, (*case.make_arrays(), case.axis)
    return function.derivative if case.is_derivative else function, (*case.make_arrays(),)


def make_copy_call(case: ActivationCase) -> Call:
    return case.make_arrays()[0].copy, ()
