"""Name an option in a message as the caller passes it: a Python argument or a command-line flag."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

OptionFormatter = Callable[[str, object], str]
"""Maps a Python argument's name and value to the text that passes it."""


def _format_keyword_argument(name: str, value: object) -> str:
    return f"{name}={'...' if value is ... else repr(value)}"


# Not a context variable: messages are also built in thread pools, which do not inherit one.
_formatters: list[OptionFormatter] = [_format_keyword_argument]


def format_option(name: str, value: object = ...) -> str:
    """Return the text that sets option ``name`` to ``value``; ``...`` stands for any value.

    >>> format_option("decimal", "comma"), format_option("sheet")
    ("decimal='comma'", 'sheet=...')
    """
    return _formatters[-1](name, value)


@contextmanager
def use_option_formatter(formatter: OptionFormatter) -> Iterator[None]:
    """Make `format_option` call ``formatter``, in every thread, until the block ends."""
    _formatters.append(formatter)
    try:
        yield
    finally:
        _formatters.pop()
