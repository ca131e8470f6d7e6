"""Write plain text to the terminal."""

import json
import math
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from ranvier.console import format_table
from ranvier.reporting.formatting import escape_control_characters

LINE_WIDTH, HEADING_WIDTH = 100, 12
MAX_PRINTED_NAMES = 200


def print_stdout(line: str = "") -> None:
    """Print one line of results, with control characters escaped."""
    print(escape_control_characters(line), flush=True)


def print_stderr(message: str) -> None:
    """Print one line on standard error, with control characters escaped."""
    print(escape_control_characters(message), file=sys.stderr, flush=True)


def print_error(message: str) -> None:
    print_stderr(f"Error: {message}")


def to_json_value(value: Any) -> Any:
    """Convert ``value`` for JSON: a non-finite float to None, an unsupported object to its repr.

    >>> to_json_value({"sizes": (8, math.nan), "kind": int})
    {'sizes': [8, None], 'kind': "<class 'int'>"}
    """
    if isinstance(value, Mapping):
        return {key: to_json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(to_json_value, value))
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or isinstance(value, str | int) else repr(value)


class Printer:
    """Prints a command's results as text, or with ``as_json`` as one JSON object in `finish`."""

    def __init__(self, as_json: bool = False) -> None:
        self._as_json = as_json
        self._data: dict[str, Any] = {}
        self._messages: list[str] = []

    def print_line(self, text: str = "") -> None:
        if not self._as_json:
            print_stdout(text)

    def print_field(self, heading: str, text: str) -> None:
        self.print_line(f"{heading:<{HEADING_WIDTH}}{text}")

    def print_names(self, heading: str, names: Sequence[str], suffix: str = "") -> None:
        """Print a field that lists ``names``, if there are any, followed by ``suffix``."""
        items, omitted = (
            [f"{name}," for name in names[:MAX_PRINTED_NAMES]],
            len(names) - MAX_PRINTED_NAMES,
        )
        if not items:
            return
        items[-1] = items[-1][:-1] + (f" and {omitted:,} more" if omitted > 0 else "") + suffix
        lines = items[:1]
        for item in items[1:]:
            if HEADING_WIDTH + len(lines[-1]) + len(item) < LINE_WIDTH:
                lines[-1] += f" {item}"
            else:
                lines.append(item)
        for index, text in enumerate(lines):
            self.print_field("" if index else heading, text)

    def print_table(
        self,
        rows: Sequence[Sequence[str]],
        indent: str = "",
        align_right: bool = False,
        gap: int = 2,
    ) -> None:
        """Print `format_table` of ``rows``, with ``indent`` before each line."""
        if not self._as_json:
            cells = [list(map(escape_control_characters, row)) for row in rows]
            for line in format_table(cells, align_right, gap).splitlines():
                print_stdout(indent + line)

    def record(self, **entries: Any) -> None:
        """Add ``entries`` to the JSON object."""
        self._data |= entries

    def print_note(self, message: str) -> None:
        """Print ``message``. In JSON it is appended to "notes"."""
        self._messages.append(message)
        self.print_line(message)

    def finish(self) -> None:
        if self._as_json:
            print(json.dumps(self._data | {"notes": self._messages}, indent=2), flush=True)
