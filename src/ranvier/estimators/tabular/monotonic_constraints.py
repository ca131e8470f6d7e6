"""The ``monotonic_cst`` parameter: from the table's columns to the encoder's inputs."""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

from ranvier.option_names import format_option
from ranvier.tables import Encoder, Role
from ranvier.tables.column_names import quote
from ranvier.tables.roles import resolve_column_key
from ranvier.typing import Array

MonotonicConstraints = Mapping[Any, int] | Sequence[int] | Array


def resolve_directions(
    encoder: Encoder, constraints: MonotonicConstraints | None
) -> tuple[int, ...]:
    """Return 1, -1 or 0 for each input of ``encoder``. An unused column is constant, so valid."""
    if constraints is None:
        return ()
    names, option = list(encoder.schema), format_option("monotonic_cst")
    if not isinstance(constraints, Mapping):
        if len(constraints) != len(names):
            raise ValueError(
                f"{option} has {len(constraints)} entries, but X has {len(names)} columns."
            )
        constraints = dict(zip(names, constraints, strict=True))
    directions = dict[str, int]()
    for key, direction in constraints.items():
        try:
            name = resolve_column_key(names, key, "the mapping")
        except ValueError as error:
            raise ValueError(f"{option}: {error}") from None
        if not (isinstance(direction, Real) and direction in (1, -1, 0)):
            raise ValueError(f"{option} must be 1, -1 or 0 for {quote(name)}; got {direction!r}.")
        role = encoder.schema[name].role
        is_numeric = (
            role is Role.NUMBER if name in encoder.encodings else role is not Role.FREE_TEXT
        )
        if direction and not is_numeric:
            raise ValueError(
                f"{option} applies only to numbers, but the column {quote(name)} has the role"
                f" {role.value!r}."
            )
        directions[name] = int(direction)
    return tuple(
        directions.get(name, 0)
        for name, encoding in encoder.encodings.items()
        for _ in encoding.sizes
    )
