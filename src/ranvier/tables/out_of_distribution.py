"""Count the cells that differ from the training data."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Self

from ranvier.tables.column_names import MAX_LISTED_NAMES, quote


@dataclass(frozen=True)
class OutOfDistributionCounts:
    """Cell counts by column. Instances support ``+``, and are false if all counts are zero.

    >>> report = OutOfDistributionCounts(10, Counter(town=2))
    >>> report = report + OutOfDistributionCounts(5, Counter(town=1), Counter(age=1))
    >>> print(report)
    Categories that training never saw, in 15 rows: 3 in 'town'.
    Values outside the training range, in 15 rows: 1 in 'age'.
    """

    rows: int = 0
    unseen: Counter[str] = field(default_factory=Counter)
    out_of_range: Counter[str] = field(default_factory=Counter)

    def __add__(self, other: Self) -> Self:
        unseen, out_of_range = self.unseen + other.unseen, self.out_of_range + other.out_of_range
        return type(self)(self.rows + other.rows, unseen, out_of_range)

    def __bool__(self) -> bool:
        return bool(self.unseen or self.out_of_range)

    def __str__(self) -> str:
        return "\n".join(self.format_messages()) or "No unseen categories or out-of-range values."

    def format_messages(self, range_label: str = "Values outside the training range") -> list[str]:
        """Return one message for `unseen` and one for `out_of_range`, unless they are empty."""
        groups = {"Categories that training never saw": self.unseen, range_label: self.out_of_range}
        rows = "1 row" if self.rows == 1 else f"{self.rows:,} rows"
        return [f"{label}, in {rows}: {_format_counts(c)}." for label, c in groups.items() if c]


def _format_counts(counts: Counter[str]) -> str:
    ranked = sorted(counts.items(), key=lambda item: (-item[1], item[0]))
    listed = [f"{count:,} in {quote(name)}" for name, count in ranked[:MAX_LISTED_NAMES]]
    omitted_count = sum(count for _, count in ranked[MAX_LISTED_NAMES:])
    return ", ".join(listed) + (f" and {omitted_count:,} in other columns" if omitted_count else "")
