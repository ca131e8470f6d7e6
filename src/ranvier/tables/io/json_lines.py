"""Read JSON Lines into batches of text cells, so that values are typed as in any other text."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from ranvier.tables.column_names import escape_column_name
from ranvier.tables.io.raw_table import RawTable
from ranvier.tables.io.text_blocks import decode_block
from ranvier.tables.limits import MAX_CELL_CHARACTERS, MAX_CELLS_PER_BLOCK, check_column_count

KEY_BLOCK_BYTES = 1 << 19
# Comments, and the fences around text that was copied from Markdown.
COMMENT_PREFIXES = ("#", "//", "```")
JSON_START = re.compile(rb'(?:\s|(?:#|//|```).*\n)*+(\[\s*)?\{\s*(?:"|\}\s*\n)')
"""Matches the start of JSON. Its group is set if that is a list."""


def read_json_batches(
    blocks: Callable[[int], Iterator[bytes]], block_bytes: int
) -> Iterator[RawTable]:
    """Yield the records, with a column for each key. A list or an object becomes its text."""
    schema = dict.fromkeys(_collect_keys(blocks(KEY_BLOCK_BYTES)), pl.String)
    if not schema:
        raise ValueError("The file holds only empty JSON objects.")
    names = [escape_column_name(key.strip()) for key in schema]
    names = names if len(set(names)) == len(names) else list(map(escape_column_name, schema))

    size = min(block_bytes, MAX_CELLS_PER_BLOCK // len(schema))
    for block, line_offset, line_count in _enumerate_blocks(blocks(size)):
        try:
            cells = pl.read_ndjson(block, schema=schema)
        except pl.exceptions.PolarsError, pl.exceptions.PanicException:
            # Python's parser reports the invalid line, and accepts the NaN that Python writes.
            records = [_parse_record(*line) for line in _split_lines(block, line_offset)]
            columns = {key: [_as_text(record.get(key)) for record in records] for key in schema}
            cells = pl.DataFrame(columns, schema)
        cells.columns = names
        batch = RawTable.from_rows(cells, line_offset + 1)
        if len(batch) < line_count:
            numbers = [line_number for line_number, _ in _split_lines(block, line_offset)]
            batch = replace(batch, lines=pl.Series(numbers, dtype=pl.Int64))
        if len(block) > MAX_CELL_CHARACTERS:
            batch.check_cell_sizes()
        if batch:
            yield batch.strip_cells()


def _collect_keys(blocks: Iterator[bytes]) -> list[str]:
    """Return the keys of all records, in order of appearance.

    Polars would take time that grows with the square of their number.
    """
    keys: dict[str, Any] = {}
    for block, line_offset, _ in _enumerate_blocks(blocks):
        if not (keys and _has_only_flat_keys(keys, decode_block(block, line_offset))):
            for line in _split_lines(block, line_offset):
                keys |= _parse_record(*line)
            check_column_count(len(keys))
    return list(keys)


def _has_only_flat_keys(keys: Iterable[str], text: str) -> bool:
    """Whether the records have no other keys, and no nested values."""
    key = "|".join(pl.escape_regex(json.dumps(key, ensure_ascii=False)) for key in keys)
    value = r""" *"(?:[^"\\]|\\.)*" *|[^,"{}\[\]]*"""
    records = rf"\A(?:\{{(?: *(?:{key}) *:(?:{value}),?)*\}}|[ \n])*\z"
    # A pattern that exceeds the regex size limit gives null.
    return bool(pl.Series([text]).str.contains(records, strict=False)[0])


def _enumerate_blocks(blocks: Iterator[bytes]) -> Iterator[tuple[bytes, int, int]]:
    """Yield each block that is not blank, and the numbers of lines above it and in it."""
    line_offset = 0
    for block in blocks:
        line_count = int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n"))) - 1
        if not block.isspace():
            yield block, line_offset, line_count
        line_offset += line_count


def _split_lines(block: bytes, line_offset: int) -> Iterator[tuple[int, str]]:
    numbered = enumerate(decode_block(block, line_offset).split("\n"), line_offset + 1)
    return (
        (n, line) for n, line in numbered if line.strip() and not line.startswith(COMMENT_PREFIXES)
    )


def _parse_record(line_number: int, line: str) -> dict[str, Any]:
    try:
        record = json.loads(line)
    except ValueError, RecursionError:
        record = None
    if not isinstance(record, dict):
        raise ValueError(
            f"Line {line_number} is not a complete JSON object. Put one record on each line."
        )
    return record


def _as_text(value: object) -> str | None:
    return value if isinstance(value, str | None) else json.dumps(value, ensure_ascii=False)
