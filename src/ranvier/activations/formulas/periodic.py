"""The periodic activation."""

from ranvier.activations.elementwise import elementwise
from ranvier.activations.metadata import ActivationMetadata
from ranvier.simd.trigonometry import cos, sin
from ranvier.simd.vector import Number, Vector


@elementwise(
    ActivationMetadata(
        formula="sin(x)",
        range=(-1, 1),
        max_derivative=1,
        zero_centered=True,
        saturates="nowhere",
        initialization="he",
        used_in="fitting signals, images and shapes from their coordinates, as in SIREN",
        problems="many local minima, and sensitive to the weight initialization",
        aliases=("sin",),
    )
)
def sine(x: Vector) -> tuple[Vector, Number]:
    """sin(x). An infinite input gives NaN.

    >>> sine([0.0, 1.0])
    array([0.        , 0.84147098])
    """
    return sin(x), cos(x)
