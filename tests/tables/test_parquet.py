"""Parquet partitions, pandas metadata and Arrow extension types."""

import os
import uuid
from datetime import UTC, date, datetime

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ranvier.tables.arrow_types import TIME_ZONE_VARIABLE, normalize_extension_types
from ranvier.tables.io.table_file import TableFile
from ranvier.tables.value_formats import FileOptions


def read_parquet(path):
    """Return the cells, after checking that the batches hold the same."""
    expected, batched = (
        pl.concat(
            batch.cells
            for batch in TableFile(path, in_memory=in_memory, options=FileOptions()).read_batches()
        )
        for in_memory in (True, False)
    )
    assert expected.schema == batched.schema
    assert expected.equals(batched)
    return expected


def write_part(path, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pl.DataFrame(columns).write_parquet(path)


def test_only_subdirectories_of_root_are_partitions(tmp_path):
    root = tmp_path / "price=7" / "year=1"
    write_part(root / "_kind=a%2Fb" / "day=2024-01-31" / "0.parquet", price=[1])
    write_part(root / "_kind=c" / "day=__HIVE_DEFAULT_PARTITION__" / "0.parquet", price=[2])
    write_part(root / "_temporary" / "0.parquet", price=[3])
    assert read_parquet(root).to_dict(as_series=False) == {
        "price": [1, 2],
        "_kind": ["a/b", "c"],
        "day": [date(2024, 1, 31), None],
    }
    assert read_parquet(root / "_temporary").to_dicts() == [{"price": 3}]


def test_linked_partitions_are_read_once(tmp_path):
    write_part(tmp_path / "table" / "zip=02134" / "0.parquet", x=[None], y=[1])
    write_part(tmp_path / "archive" / "0.parquet", y=[2], x=[5])
    (tmp_path / "table" / "zip=10001").symlink_to(tmp_path / "archive")
    (tmp_path / "table" / "cycle").symlink_to(tmp_path / "table")
    assert read_parquet(tmp_path / "table").rows() == [(None, 1, "02134"), (5, 2, "10001")]


@pytest.mark.parametrize("directory", ["", "table", "table/data/year=2024"])
@pytest.mark.parametrize(
    ("log", "name"),
    [
        ("_delta_log/0.json", "Delta Lake"),
        ("metadata/v1.metadata.json", "Iceberg"),
        (".hoodie/hoodie.properties", "Hudi"),
    ],
)
def test_table_formats_with_a_transaction_log_are_rejected(tmp_path, directory, log, name):
    write_part(tmp_path / "table" / "data" / "year=2024" / "0.parquet", x=[1])
    (tmp_path / "table" / log).parent.mkdir()
    (tmp_path / "table" / log).touch()
    with pytest.raises(ValueError, match=f"in {name} format"):
        read_parquet(tmp_path / directory)


@pytest.mark.parametrize(
    ("index", "expected"),
    [
        (pd.Index([5, 5]), {}),
        (pd.MultiIndex.from_arrays([[1, 1], ["a", "b"]], names=[None, "k"]), {"k": ["a", "b"]}),
        (pd.RangeIndex(2020, 2024, 2, name="year"), {"year": [2020, 2022]}),
    ],
)
def test_only_a_named_pandas_index_is_a_column(tmp_path, index, expected):
    pd.DataFrame({"x": [1, 2]}, index).to_parquet(tmp_path / "a.parquet")
    actual = read_parquet(tmp_path / "a.parquet").to_dict(as_series=False)
    assert actual == {"x": [1, 2], **expected}


def test_fixed_utc_offset_becomes_utc(tmp_path):
    timestamps = pa.array(pd.to_datetime(["2024-01-01T12:00:00+05:30"]))
    nested = pa.StructArray.from_arrays([timestamps], ["at"])
    for name in ("0.parquet", "1.parquet"):
        pq.write_table(pa.table({"at": timestamps, "nested": nested}), tmp_path / name)
    expected = datetime(2024, 1, 1, 6, 30, tzinfo=UTC)
    assert read_parquet(tmp_path).rows() == [(expected, {"at": expected})] * 2
    assert TIME_ZONE_VARIABLE not in os.environ


@pytest.mark.parametrize(
    "frequency", ["Y", "Y-JUN", "Q", "Q-FEB", "M", "2M", "W", "W-WED", "D", "h", "min", "s", "ns"]
)
def test_period_becomes_its_start(frequency):
    periods = pd.PeriodIndex(["1961-03-17 09:05", "2024-11-30 23:59", None], freq=frequency)
    frame = normalize_extension_types(pl.from_arrow(pa.table(pd.DataFrame({"p": periods}))))
    assert frame["p"].cast(pl.Datetime("us")).to_list() == [*periods[:2].start_time, None]


@pytest.mark.parametrize(
    "intervals",
    [
        pd.interval_range(0, 2),
        pd.interval_range(0.5, 2.5, closed="left"),
        pd.interval_range(pd.Timestamp("2024-01-01"), periods=2, closed="both"),
        pd.interval_range(pd.Timedelta(hours=1), periods=2, closed="neither"),
    ],
)
def test_interval_becomes_the_text_that_pandas_prints(tmp_path, intervals):
    pd.DataFrame({"band": intervals}).to_parquet(tmp_path / "a.parquet")
    assert read_parquet(tmp_path / "a.parquet")["band"].to_list() == list(map(str, intervals))


def test_other_extension_types_become_text_or_their_storage(tmp_path):
    identifier = uuid.UUID(int=2**100 + 7)
    documents = pa.array(["{}", None], pa.json_())
    columns = {
        "uuid": pa.array([identifier.bytes, None], pa.uuid()),
        "json": documents,
        "bool8": pa.ExtensionArray.from_storage(pa.bool8(), pa.array([2, 0], pa.int8())),
        "list": pa.ListArray.from_arrays([0, 1, 2], documents),
        "binary": pa.array([b"a", None]),
    }
    pq.write_table(pa.table(columns), tmp_path / "a.parquet")
    frame = read_parquet(tmp_path / "a.parquet")
    assert frame.dtypes == [pl.String, pl.String, pl.Boolean, pl.List(pl.String), pl.Binary]
    assert frame.row(0) == (str(identifier), "{}", True, ["{}"], b"a")


def test_oversized_decimal_raises_with_column_name(tmp_path):
    pq.write_table(pa.table({"big": pa.array([1], pa.decimal256(50, 2))}), tmp_path / "a.parquet")
    with pytest.raises(ValueError, match="Column 'big' is a decimal with precision 50"):
        read_parquet(tmp_path / "a.parquet")
