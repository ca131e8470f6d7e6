"""Approximate `tables.scalars.normalize_category` with ONNX's string operators.

ONNX cannot iterate over characters, and its lowercasing depends on the installed locales. So only
ASCII is lowercased, and other characters are replaced individually if the categories need it.
"""

import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np
from onnx import numpy_helper

from ranvier.onnx_export.graph import Tensor
from ranvier.tables.scalars import TYPOGRAPHIC_MARKS, normalize_text

MAX_TOKENS = 64
"""StringSplit pads every row to the most tokens, so this bounds the memory for one long string."""
_MAX_REPLACEMENTS = 160
_SPACES = dict.fromkeys("\t\n\r\xa0\u2009\u202f\u3000", " ")
_MAX_DIGITS = 15
"""float64 distinguishes all numbers with this many significant digits."""
_NUMBER_PATTERN = "[+-]?0*({})".format(
    "|".join(
        rf"[0-9]{{1,{n}}}(\.[0-9]{{0,{_MAX_DIGITS - n}}}0*)?" for n in range(1, _MAX_DIGITS + 1)
    )
)


def emit_collapse_whitespace(texts: Tensor) -> Tensor:
    """Emit the equivalent of ``" ".join(text.split())``."""
    return emit_replace(_emit_replace_all(texts, _SPACES), "", " ")


def emit_case_fold(texts: Tensor, keys: Collection[str], categories: Iterable[str]) -> Tensor:
    """Map a string to ``add_trailing_dot(key)`` if its category key is in ``keys``."""
    texts = _emit_replace_all(texts, _select_replacements(keys, categories))
    texts = texts.apply_operator("StringNormalizer", case_change_action="LOWER", locale="C")
    texts = _emit_canonical_numbers(texts, sorted(keys))
    return emit_string_concat(texts, _emit_text_if(emit_match(texts, r"(?s).*\pL"), "."))


def add_trailing_dot(key: str) -> str:
    """A key omits a dot after a final letter. ONNX cannot remove one, so both sides add one."""
    return key + "." if key[-1:].isalpha() else key


def emit_string_concat(first: Tensor, *others: Any) -> Tensor:
    for other in others:
        first = first.apply_operator("StringConcat", other)
    return first


def emit_match(texts: Tensor, pattern: str) -> Tensor:
    return texts.apply_operator("RegexFullMatch", dtype=bool, pattern=pattern)


def _emit_text_if(condition: Tensor, text: str) -> Tensor:
    return condition.apply_operator("Where", text, "", dtype=object)


def _select_replacements(keys: Iterable[str], categories: Iterable[str]) -> dict[str, str]:
    """Map the likeliest non-ASCII strings that normalize to characters of ``keys``."""
    alphabet = set("".join(keys))
    letters = [char for char in sorted(alphabet) if char.upper() != char]
    capitals = [char.upper() for char in letters]
    candidates = [
        *map(chr, TYPOGRAPHIC_MARKS),
        *"ßẞς",
        *capitals,
        *sorted(set("".join(categories))),
        *(unicodedata.normalize("NFD", char) for char in letters + capitals),
    ]
    # The enclosing letters disable the rules for the start and end of a string.
    folds = {char: normalize_text(f"x{char}x")[1:-1] for char in candidates if not char.isascii()}
    relevant = [old for old, new in folds.items() if old != new and set(new) <= alphabet]
    selected = sorted(relevant[:_MAX_REPLACEMENTS], key=len, reverse=True)
    return {old: folds[old] for old in selected}


def _emit_replace_all(texts: Tensor, replacements: Mapping[str, str]) -> Tensor:
    """Apply ``replacements``. A batch of printable ASCII contains none, and skips them."""

    def replace() -> Tensor:
        result = texts
        for old, new in replacements.items():
            result = emit_replace(result, old, new)
        return result

    is_non_ascii = ~emit_match(texts, "[ -~]*")
    return texts.graph.emit_if(is_non_ascii.apply_operator("ReduceMax", keepdims=0), texts, replace)


def emit_replace(texts: Tensor, old: str, new: str) -> Tensor:
    """Emit ``new.join(text.split(old))``. An empty ``old`` matches runs of spaces."""
    graph = texts.graph
    tokens, counts = graph.add_multi_output_node(
        "StringSplit", [texts], [object, np.int64], delimiter=old, maxsplit=MAX_TOKENS
    )

    def append(index: Tensor, prefix: Tensor) -> Any:
        extended = emit_string_concat(
            prefix, _emit_text_if(index > 0, new), tokens.take(index, axis=1)
        )
        return (index < counts).select(extended, prefix)

    empty = graph.add_constant("").expand_like(texts)
    return graph.emit_loop(counts.apply_operator("ReduceMax", keepdims=0), empty, append)


def _emit_canonical_numbers(texts: Tensor, keys: Iterable[str]) -> Any:
    """Normalize "007" and "+7.0" as "7", if that is among the keys."""
    pattern = re.compile(_NUMBER_PATTERN)
    magnitudes = {abs(float(key)): key.lstrip("-") for key in keys if pattern.fullmatch(key)}
    if not magnitudes:
        return texts
    is_number = emit_match(texts, _NUMBER_PATTERN)
    numbers = is_number.select(texts, "0")
    digits = abs(numbers.astype(np.float64)).apply_operator(
        "LabelEncoder",
        dtype=object,
        keys_tensor=numpy_helper.from_array(np.array(list(magnitudes))),
        values_tensor=numpy_helper.from_array(np.array(list(magnitudes.values()), object)),
        default_tensor=numpy_helper.from_array(np.array([""], object)),
    )
    return is_number.select(
        emit_string_concat(_emit_text_if(emit_match(texts, "-.*"), "-"), digits), texts
    )
