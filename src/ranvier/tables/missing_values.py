"""The text markers of missing values and of booleans."""

import re
from collections.abc import Iterable, Mapping


def _list_case_variants(*markers: str) -> list[str]:
    # Listing the cases avoids a pass that lowercases every cell.
    cases = (str.lower, str.upper, str.title)
    return sorted({convert(marker) for marker in markers for convert in cases})


MISSING_MARKERS = [
    *_list_case_variants("", "?", "n/a", "#n/a", "<na>", "null", r"\n"),
    # "Na" and "Nan" are an element and a name.
    *["NA", "na", "NaN", "nan", "NAN", "NaT"],
]

# Among text these are categories: a house with no veneer has the veneer "None".
MISSING_AMONG_VALUES = [
    *MISSING_MARKERS,
    *_list_case_variants("none", "nil", "missing", "unknown", "n.a.", "n.a", "n.d.", "n/d"),
    *_list_case_variants("#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"),
    *(mark * length for mark in ".:*-–—−_?#/…" for length in range(1, 9)),
]

BOOLEAN_PAIRS = (("true", "false"), ("yes", "no"), ("y", "n"), ("t", "f"), ("on", "off"))
BOOLEAN_WORDS = {word: index == 0 for pair in BOOLEAN_PAIRS for index, word in enumerate(pair)}

_CODE = re.compile("[A-Z]{2,5}")


def could_hold_codes(cells: Iterable[str | None]) -> bool:
    """Whether every cell that is not missing is a short code in capitals, as "NA" is."""
    values = (cell for cell in cells if cell and cell not in MISSING_MARKERS)
    return all(_CODE.fullmatch(cell) and cell.lower() not in BOOLEAN_WORDS for cell in values)


def infer_missing_markers(counts: Mapping[str, int]) -> list[str]:
    """Return the markers of missing values in a text column with these value ``counts``.

    "NA" is a value among similar codes: among two capitals, or as frequent as longer ones.

    >>> "NA" in infer_missing_markers({"NA": 1, "DE": 9, "ZA": 9})
    False
    >>> "NA" in infer_missing_markers({"NA": 9, "male": 9, "female": 9})
    True
    """
    if "NA" not in counts:
        return MISSING_MARKERS
    codes = {text: count for text, count in counts.items() if text not in MISSING_MARKERS}
    if not codes or not could_hold_codes(codes):
        return MISSING_MARKERS
    is_like_codes = 2 * sum(len(code) == len("NA") for code in codes) >= len(codes)
    is_as_frequent = len(codes) > 1 and 2 * counts["NA"] * len(codes) >= sum(codes.values())
    if is_like_codes or is_as_frequent:
        return [marker for marker in MISSING_MARKERS if marker != "NA"]
    return MISSING_MARKERS
