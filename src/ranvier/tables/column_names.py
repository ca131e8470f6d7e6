"""Match column names regardless of case and spacing, and quote user text in messages."""

import difflib
import re
import unicodedata
from collections.abc import Container, Sequence

MAX_QUOTE_LENGTH = 60
MAX_LISTED_NAMES = 8
MAX_LISTED_COLUMNS = 30

SAVED_INDEX = re.compile(r"|Unnamed: \d+|__index_level_\d+__|level_0|\.\.\.1")
"""The names that pandas, Arrow and R generate for an unnamed column."""
PERSONAL_ID_WORDS = {
    *["fax", "mobile", "msisdn", "phone", "tel", "telephone"],
    *["iban", "imei", "passport", "ssn"],
}
IDENTIFIER_WORDS = {"#", "id", "no", "nr", "rownames", "rownum", "serial", *PERSONAL_ID_WORDS}
# These mark an identifier alone or after an entity word; "price index" is a measurement.
COUNTING_WORDS = {"code", "idx", "index", "key", "num", "number", "row"}
ENTITY_WORDS = {
    *["account", "case", "client", "customer", "employee", "entry", "id", "invoice", "item"],
    *["line", "member", "obs", "order", "patient", "primary", "product", "record", "row"],
    *["sample", "serial", "student", "subject", "ticket", "transaction", "user"],
    *["card", "security", *PERSONAL_ID_WORDS],
}
WORD_ENDING_IN_ID = re.compile(
    r"(?:paid|bid|acid|fluid|liquid|lipid|solid|valid|humid|rapid|covid|grid|hybrid|oid"
    r"|^(?:aid|kid|lid|mid|arid|vivid|rigid|madrid|orchid|pyramid))$"
)


def quote(text: object) -> str:
    """Quote a name or a cell for a message: truncated, with control characters escaped."""
    string = str(text)
    return repr(string if len(string) <= MAX_QUOTE_LENGTH else string[:MAX_QUOTE_LENGTH] + "...")


def escape_column_name(name: str) -> str:
    """Put brackets around a name that Polars would take for a pattern."""
    return f"[{name}]" if re.fullmatch(r"\*|\^.*\$", name, re.DOTALL) else name


def split_name(name: str) -> list[str]:
    """Split a name into lower-case words.

    >>> split_name("PassengerId"), split_name(" ORDER_ID")
    (['passenger', 'id'], ['order', 'id'])
    """
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFKC", name))
    return re.split(r"[\s_.-]+", spaced.strip().casefold())


def normalize_name(name: str) -> str:
    """Return text that is equal for names which differ only in letter case and spacing."""
    return "".join(split_name(name))


def is_identifier_name(name: str) -> bool:
    """Whether ``name`` suggests that its column is a row identifier.

    >>> [is_identifier_name(name) for name in ("PassengerId", "Unnamed: 0", "paid", "UV index")]
    [True, True, False, False]
    """
    *before, last = [word for word in split_name(name) if word] or [""]
    if SAVED_INDEX.fullmatch(name.strip()) or last in IDENTIFIER_WORDS or before[:1] == ["id"]:
        return True
    if last in COUNTING_WORDS:
        return not before or before[-1] in ENTITY_WORDS
    if not last.endswith("id"):
        return any(last.removesuffix(word) in ENTITY_WORDS - {last} for word in COUNTING_WORDS)
    # A name in a single letter case has no word boundary before a final "id".
    return last[:-2] in ENTITY_WORDS or not WORD_ENDING_IN_ID.search(last)


def find_columns(
    names: Sequence[str], requested: Sequence[str], reserved: Container[str]
) -> list[int]:
    """Return the index of each ``requested`` name. A ``reserved`` name only matches exactly.

    >>> find_columns(["extra", "B ", "a"], ["a", "b"], reserved=["a", "b"])
    [2, 1]
    """
    indices = {name: index for index, name in enumerate(names)}
    if unmatched := [name for name in requested if name not in indices]:
        unreserved = [name for name in names if name not in reserved]
        by_key: dict[str, list[str]] = {}
        for name in unreserved:
            by_key.setdefault(normalize_name(name), []).append(name)
        for name in unmatched:
            if matches := by_key.pop(normalize_name(name), None):
                indices[name] = indices[find_column(matches, name)]
        if missing := [name for name in unmatched if name not in indices]:
            nearest = difflib.get_close_matches(missing[0], unreserved, n=1)
            hint = f" Is {quote(nearest[0])} meant to be {quote(missing[0])}?" if nearest else ""
            noun = "column" if len(missing) == 1 else "columns"
            raise ValueError(
                f"The table lacks the model's {noun} {format_names(missing)}.{hint}"
                f" Its columns are {format_names(names, MAX_LISTED_COLUMNS)}."
            )
    return [indices[name] for name in requested]


def find_column(names: Sequence[str], requested: str) -> str:
    """Return the name that matches `requested`, ignoring letter case and spacing.

    >>> find_column(["Id", "SalePrice"], "sale price")
    'SalePrice'
    """
    if requested in names:
        return requested
    keys = {name: normalize_name(name) for name in names}
    key = normalize_name(requested)
    matches = [name for name in names if keys[name] == key]
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise ValueError(
            f"{quote(requested)} could mean {format_names(matches)}. Type one of them exactly."
        )

    by_key = {key: name for name, key in keys.items()}
    nearest = difflib.get_close_matches(key, by_key, n=1)
    hint = f" Did you mean {quote(by_key[nearest[0]])}?" if nearest else ""
    raise ValueError(
        f"There is no column {quote(requested)}.{hint}"
        f" The columns are {format_names(names, MAX_LISTED_COLUMNS)}."
    )


def format_names(names: Sequence[str], max_count: int = MAX_LISTED_NAMES) -> str:
    listed = ", ".join(quote(name) for name in names[:max_count])
    omitted_count = len(names) - max_count
    return f"{listed} and {omitted_count:,} more" if omitted_count > 0 else listed
