"""Text tables and the progress bar. Both use Rich, which is imported on first use."""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import starmap


def format_table(rows: Sequence[Sequence[str]], align_right: bool = False, gap: int = 2) -> str:
    """Return ``rows`` as plain-text columns, ``gap`` spaces apart. No cell is wrapped or truncated.

    ``align_right`` applies to every column but the first.

    >>> print(format_table([["name", "n"], ["[b]:dog:", "100"]], align_right=True))
    name        n
    [b]:dog:  100
    """
    # Rich's Table gives the same text, but importing it and Console delays a command by 25 ms.
    from rich.cells import cell_len

    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]

    def pad_cell(index: int, cell: str) -> str:
        padding = " " * (widths[index] - cell_len(cell))
        return padding + cell if align_right and index else cell + padding

    return "\n".join((" " * gap).join(starmap(pad_cell, enumerate(row))).rstrip() for row in rows)


@contextmanager
def show_progress(
    label: str | Callable[[], str], delay_seconds: float = 0.0, enabled: bool = True
) -> Iterator[Callable[[float], None]]:
    """Show a progress bar if standard error is a terminal, and yield its update function.

    That takes the completed fraction; until then the bar is indeterminate. A callable ``label`` is
    evaluated at each update. The bar appears at the first update after ``delay_seconds``.
    """
    if not (enabled and sys.stderr and sys.stderr.isatty()):
        yield lambda fraction: None
        return
    start_time, bar = time.monotonic(), None
    with ExitStack() as stack:

        def update(fraction: float | None) -> None:
            nonlocal bar
            if time.monotonic() - start_time < delay_seconds:
                return
            text = label if isinstance(label, str) else label()
            if bar is None:
                from rich.console import Console
                from rich.progress import Progress

                # Rich prints redirected output above the bar, on standard error.
                redirect = bool(sys.stdout and sys.stdout.isatty())
                console = Console(
                    stderr=True,
                    soft_wrap=True,
                    markup=False,
                    highlight=False,
                    emoji=False,
                    force_jupyter=False,
                )
                bar = Progress(console=console, transient=True, redirect_stdout=redirect)
                bar.add_task(text, total=None)
                stack.enter_context(bar)
            total = None if fraction is None else 1
            bar.update(bar.task_ids[0], total=total, completed=fraction, description=text)

        update(None)
        yield update
