"""Encode one table with fitted column encoders: by cell if it is short, and otherwise in blocks."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ranvier.simd.memory import ceil_div
from ranvier.tables.categories import CategoricalEncoder
from ranvier.tables.chunks import Block, map_chunks
from ranvier.tables.column_encoders import NumericEncoder
from ranvier.tables.encoder_types import ColumnEncoder, get_category_encoder
from ranvier.tables.frame_parser import TEXT_STORAGES, FrameParser
from ranvier.tables.frames import Table
from ranvier.tables.out_of_distribution import OutOfDistributionCounts
from ranvier.tables.scalars import CellError
from ranvier.tables.series import NUMERIC_CELL_TYPES, Column, Floats, StorageType
from ranvier.tables.text.encoder import TextEncoder
from ranvier.tables.text_parser import TRAINING_MISMATCH_MESSAGE
from ranvier.tables.value_formats import ParseOptions

BLOCK_ELEMENTS, MIN_BLOCK_ROWS, MAX_BLOCK_ROWS = 1 << 21, 256, 1 << 15
"""A block amortises the overhead of accessing and factorizing each column."""
_MIN_REDUCED_ROWS = 64
"""From this many rows, a chunk's extremes are checked before its cells."""
_MAX_UNPARSED_ROWS, _MAX_UNPARSED_VALUES = 4000, 300
"""Within these limits, reading each distinct cell is faster than the parser's Polars calls."""
_UNAMBIGUOUS_NUMBER = re.compile(r"-?[0-9]{1,15}(?:\.(?:[0-9]{1,2}|[0-9]{4,}))?")


class EncodingPlan(NamedTuple):
    """What an `Encoder` derives once from its column encoders."""

    encodings: Mapping[str, ColumnEncoder]
    is_plain: list[bool]
    """For each column, whether a number is its own input."""
    lower: Floats
    upper: Floats
    """For each input, the bounds of the familiar values."""

    @classmethod
    def from_encodings(cls, encodings: Mapping[str, ColumnEncoder]) -> Self:
        items = encodings.values()
        is_plain = [type(item) is NumericEncoder and not item.missing_numbers for item in items]
        ranges = [bounds for item in items for bounds in item.familiar_ranges]
        return cls(encodings, is_plain, *np.array(ranges).T.copy())


class BlockEncoder:
    """Encodes ``table``, in which ``indices`` locate the columns of ``plan``.

    Its blocks of rows share one lazily created text parser.
    """

    def __init__(
        self, plan: EncodingPlan, options: ParseOptions, table: Table, indices: Sequence[int]
    ) -> None:
        self._plan, self._options, self._table = plan, options, table
        self._columns = list(zip(plan.encodings.values(), plan.is_plain, indices, strict=True))

    def map_chunks(
        self,
        function: Callable[[Floats, int | None], Floats],
        max_threads: int | None,
        on_counts: Callable[[NDArray[np.intp]], None],
    ) -> Floats:
        """Pass encoded chunks to ``function``, and their unfamiliar counts to ``on_counts``."""

        def process_chunk(values: Floats, thread_count: int | None) -> Floats:
            if (counts := self._count_outside(values)) is not None:
                on_counts(counts)
            return function(values, thread_count)

        if (values := self._encode_cells()) is not None:
            return process_chunk(values, max_threads)
        blocks, block_count = self._map_blocks(self._encode_block), len(self._starts)
        return map_chunks(process_chunk, blocks, block_count, self._table.height, max_threads)

    def count_unfamiliar(self) -> OutOfDistributionCounts:
        """Count the unseen categories and the values outside the training range."""
        return sum(self._map_blocks(self._count_block), OutOfDistributionCounts())

    @cached_property
    def _starts(self) -> range:
        """The first row of each block. The blocks have equal sizes, to balance the threads."""
        row_count = max(1, self._table.height)
        max_rows = min(BLOCK_ELEMENTS // len(self._plan.lower), MAX_BLOCK_ROWS)
        block_count = ceil_div(row_count, max(max_rows, MIN_BLOCK_ROWS))
        return range(0, row_count, ceil_div(row_count, block_count))

    def _map_blocks[T](self, function: Callable[[Table], T]) -> Iterator[T]:
        table, size = self._table, self._starts.step
        for start in self._starts:
            block = table if table.height <= size else table.take(slice(start, start + size))
            try:
                yield function(block)
            except CellError as error:
                raise CellError(error.column, start + error.row, error.problem) from None

    def _count_outside(self, values: Floats) -> NDArray[np.intp] | None:
        """Count each input's unfamiliar values, or return None if there are none."""
        lower, upper = self._plan.lower, self._plan.upper
        if len(values) < _MIN_REDUCED_ROWS:
            is_outside = (values < lower) | (values > upper)
        else:
            is_outside = (np.fmin.reduce(values) < lower) | (np.fmax.reduce(values) > upper)
        if not np.count_nonzero(is_outside):  # On one row, this is faster than any().
            return None
        indices = np.flatnonzero(np.atleast_2d(is_outside).any(axis=0))
        outside, counts = values[:, indices], np.zeros(len(lower), np.intp)
        if np.isinf(outside).any():
            self.count_unfamiliar()  # This raises the error for the first invalid cell.
        counts[indices] = ((outside < lower[indices]) | (outside > upper[indices])).sum(axis=0)
        return counts

    def _encode_cells(self) -> Floats | None:
        """Like `_encode_block` for a short table. Return None if it has to be encoded in blocks."""
        table = self._table
        if table.height > table.max_scalar_path_rows or self._options.decimal:
            return None
        if not table.height:
            return np.empty((0, len(self._plan.lower)))
        flat: list[float] = []
        try:
            columns = table.to_columns()
            for encoding, is_plain, index in self._columns:
                cells = columns[index]
                if is_plain and NUMERIC_CELL_TYPES.issuperset(map(type, cells)):
                    flat += cells
                elif isinstance(encoding, CategoricalEncoder):
                    flat += map(encoding.read, cells)
                elif isinstance(encoding, TextEncoder):
                    return None
                else:
                    rows = map(encoding.expand, map(encoding.read, cells))
                    flat += chain.from_iterable(zip(*rows, strict=True))
            values = np.array(flat, np.float64)
        except ValueError, OverflowError:
            return None  # A cell that cannot be read alone is parsed with its column.
        return np.ascontiguousarray(values.reshape(-1, table.height).T)

    def _encode_block(self, block: Table) -> Block:
        """Return the inputs. Plain numbers are not copied, and not yet checked for infinity."""
        inputs: list[NDArray[Any]] = []
        for encoding, is_plain, index in self._columns:
            column = self._parse_column(block, index, encoding)
            if is_plain and column.storage is StorageType.NUMERIC:
                inputs.append(column.to_numbers())
            elif isinstance(encoding, TextEncoder):
                inputs += encoding.encode(column)
            else:
                storage = encoding.storage_type if isinstance(encoding, NumericEncoder) else None
                inputs += encoding.expand(column.apply(encoding.read, storage))
        return inputs

    def _count_block(self, block: Table) -> OutOfDistributionCounts:
        counts = OutOfDistributionCounts(block.height)
        for name, (encoding, _, index) in zip(self._plan.encodings, self._columns, strict=True):
            column = self._parse_column(block, index, encoding)
            if category := get_category_encoder(encoding):
                counts.unseen[name] = category.count_unseen(column)
            elif isinstance(encoding, NumericEncoder):
                counts.out_of_range[name] = encoding.count_out_of_range(column)
        return counts

    def _parse_column(self, block: Table, index: int, encoding: ColumnEncoder) -> Column:
        column = block.get_column(index)
        if not isinstance(encoding, NumericEncoder) or column.storage is encoding.storage_type:
            return column
        if self._can_skip_parser(column, encoding):
            return column
        return self._parser.convert(column, encoding.value_type, TRAINING_MISMATCH_MESSAGE)

    def _can_skip_parser(self, column: Column, encoding: NumericEncoder) -> bool:
        """Whether ``column`` has few distinct texts, and each is an unambiguous number."""
        if self._table.height > _MAX_UNPARSED_ROWS or column.storage not in TEXT_STORAGES:
            return False
        if encoding.value_type != "number" or encoding.needs_parser or self._options.decimal:
            return False
        # A block's decimal mark also applies to the later blocks, which only the parser records.
        if len(self._starts) > 1 or len(cells := column.factorize()[0]) > _MAX_UNPARSED_VALUES:
            return False
        present = (cell for cell in cells if cell is not None)
        return all(type(cell) is str and _UNAMBIGUOUS_NUMBER.fullmatch(cell) for cell in present)

    @cached_property
    def _parser(self) -> FrameParser:
        formats = {
            self._table.names[index]: encoding.get_training_format(default_unit="")
            for encoding, _, index in self._columns
            if isinstance(encoding, NumericEncoder)
        }
        return FrameParser(self._table, self._options, formats)
