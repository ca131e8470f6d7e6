"""The role of each column of a table, and the reason for it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import StrEnum

from ranvier.console import format_table
from ranvier.tables.column_names import MAX_QUOTE_LENGTH, quote


class Role(StrEnum):
    """How a column is used, or why it is not."""

    NUMBER = "number"
    CATEGORY = "category"
    DATE = "date"
    TEXT = "text"
    CATEGORY_AND_TEXT = "category and text"
    IDENTIFIER = "identifier"
    FREE_TEXT = "free text"
    CONSTANT = "constant"
    EMPTY = "empty"
    UNSUPPORTED = "unsupported type"
    DROPPED = "dropped"

    @property
    def is_used(self) -> bool:
        """Whether a column with this role becomes inputs of the model."""
        return self in (Role.NUMBER, Role.CATEGORY, Role.DATE) or self.is_text

    @property
    def is_text(self) -> bool:
        """Whether the model reads the n-grams of a column with this role."""
        return self in (Role.TEXT, Role.CATEGORY_AND_TEXT)

    @property
    def is_unusable(self) -> bool:
        """Whether a column with this role varies, but is left out without the user's request."""
        return self in (Role.IDENTIFIER, Role.FREE_TEXT, Role.UNSUPPORTED)


@dataclass(frozen=True)
class ColumnInfo:
    """A column's role, and the reason for it."""

    role: Role
    reason: str

    def __setstate__(self, state: dict[str, str]) -> None:
        """skops stores a `Role` as a plain string."""
        vars(self).update(state, role=Role(state["role"]))


class Schema(Mapping[str, ColumnInfo]):
    """A `ColumnInfo` for each column name, in training order. It prints as a table.

    >>> Schema({"age": ColumnInfo(Role.NUMBER, "It holds numbers.")})
    column  role    why
    age     number  It holds numbers.
    """

    def __init__(self, infos: Mapping[str, ColumnInfo]) -> None:
        self._treatments = dict(infos)

    @property
    def used(self) -> list[str]:
        """The columns that the model reads."""
        return [name for name, info in self.items() if info.role.is_used]

    @property
    def left_out(self) -> list[str]:
        """The columns that have no effect, and are not required for a prediction."""
        return [name for name, info in self.items() if not info.role.is_used]

    def __getitem__(self, name: str) -> ColumnInfo:
        return self._treatments[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._treatments)

    def __len__(self) -> int:
        return len(self._treatments)

    def __repr__(self) -> str:
        lines = [("column", "role", "why")]
        for name, info in self.items():
            is_printable = name.strip() and name.isprintable() and len(name) <= MAX_QUOTE_LENGTH
            role = info.role if info.role.is_used else f"{info.role} (left out)"
            lines.append((name if is_printable else quote(name), role, info.reason))
        return format_table(lines)
