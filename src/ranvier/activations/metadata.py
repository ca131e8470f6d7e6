"""Mathematical properties and usage notes of an activation."""

from dataclasses import dataclass
from typing import Literal

Initialization = Literal["he", "glorot", "lecun"]
Saturation = Literal["nowhere", "below", "above", "both", "unknown"]


@dataclass(frozen=True, kw_only=True)
class ActivationMetadata:
    """Properties of an activation with its default parameters.

    For a user-defined activation, the bounds are infinite and ``zero_centered`` is None.
    """

    formula: str
    range: tuple[float, float]
    """The infimum and supremum of the output, to four significant digits."""
    max_derivative: float
    """The supremum of the derivative's absolute value, to four significant digits."""
    zero_centered: bool | None
    """Whether the function is odd: f(-x) = -f(x)."""
    saturates: Saturation
    """Where the derivative tends to zero: toward -inf (below), +inf (above), or both."""
    initialization: Initialization
    """The weight initialization of layers that use the activation."""
    used_in: str = ""
    problems: str = ""
    aliases: tuple[str, ...] = ()
