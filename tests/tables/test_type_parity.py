"""One table gives the same schema and predictions in every file format, frame type and dtype."""

import gzip
import uuid
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter
from numpy.testing import assert_array_equal

import ranvier as rv
from ranvier.cli import main
from ranvier.recipe import Plain
from ranvier.tables import Encoder

ROW_COUNT = 60
pytestmark = pytest.mark.filterwarnings(
    "ignore::ranvier.DataWarning", "ignore::ranvier.NoLearningWarning"
)
INDIA = timezone(timedelta(hours=5, minutes=30))
INTEGER_TYPES = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]

# Each logical type has a function from a random integer to a value, and its expected role.
VALUES = {
    "integer": (lambda n: n, "number"),
    "float": (lambda n: n / 4 + 0.25, "number"),
    "decimal": (lambda n: Decimal(n) / 10, "number"),
    "boolean": (lambda n: n % 2 == 0, "number"),
    "text": (lambda n: ["ash", "elm", "öak"][n % 3], "category"),
    "bytes": (lambda n: [b"ash", b"elm"][n % 2], "category"),
    "json": (lambda n: f'{{"a": {n % 3}}}', "category"),
    "uuid": (lambda n: uuid.UUID(int=(n % 3 + 10) << 124), "category"),
    "interval": (lambda n: pd.Interval(n % 3, n % 3 + 1), "category"),
    "date": (lambda n: date(2020, 1, 1) + timedelta(11 * n), "date"),
    "month": (lambda n: date(2010 + n // 12, n % 12 + 1, 1), "date"),
    "timestamp": (lambda n: datetime(2020, 1, 1) + timedelta(hours=99 * n, seconds=n), "date"),
    "instant": (lambda n: datetime(2020, 1, 1, tzinfo=UTC) + timedelta(hours=99 * n), "date"),
    "time": (lambda n: time(n % 24, n % 60, n % 7), "number"),
    "duration": (lambda n: timedelta(hours=n, seconds=n), "number"),
    "unit": (lambda n: f"{n} m2", "number"),
    "formatted date": (lambda n: f"{date(2020, 1, 1) + timedelta(11 * n):%m/%d/%Y}", "date"),
    "list": (lambda n: [n, 1], "unsupported type"),
    "record": (lambda n: {"a": n}, "unsupported type"),
    "map": (lambda n: [("a", n)], "unsupported type"),
    "calendar interval": (lambda n: (n, 2, 3), "unsupported type"),
    "null": (lambda n: None, "empty"),
}
ARROW_TYPES = {
    "integer": [*map(pa.type_for_alias, INTEGER_TYPES), pa.run_end_encoded(pa.int32(), pa.int64())],
    "float": [pa.float16(), pa.float32(), pa.float64()],
    "decimal": [pa.decimal32(5, 1), pa.decimal64(9, 2), pa.decimal128(20, 3), pa.decimal256(50, 1)],
    "boolean": [pa.bool_()],
    "text": [
        pa.string(),
        pa.large_string(),
        pa.string_view(),
        pa.dictionary(pa.int8(), pa.string()),
    ],
    "bytes": [pa.binary(), pa.large_binary(), pa.binary_view(), pa.binary(3)],
    "json": [pa.json_()],
    "uuid": [pa.uuid()],
    "date": [pa.date32(), pa.date64()],
    "timestamp": [pa.timestamp(unit) for unit in ("s", "ms", "us", "ns")],
    "instant": [pa.timestamp("us", zone) for zone in ("UTC", "+05:30", "America/Lima")],
    "time": [pa.time32("s"), pa.time32("ms"), pa.time64("us"), pa.time64("ns")],
    "duration": [pa.duration(unit) for unit in ("s", "ms", "us", "ns")],
    "list": [
        pa.list_(pa.int8()),
        pa.large_list(pa.int8()),
        pa.list_(pa.int8(), 2),
        pa.list_view(pa.int8()),
        pa.large_list_view(pa.int8()),
    ],
    "record": [pa.struct({"a": pa.int8()})],
    "map": [pa.map_(pa.string(), pa.int8())],
    "calendar interval": [pa.month_day_nano_interval()],
    "null": [pa.null()],
}
PANDAS_DTYPES = {
    "integer": [*(f"{sign}Int{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)), "float64"],
    "float": ["float16", "float32", "Float32", "Float64", pd.SparseDtype(float)],
    "boolean": ["boolean"],
    "text": ["str", "string[python]", "string[pyarrow]", "category"],
    "interval": ["interval", "category"],
    "date": ["datetime64[s]", "period[D]"],
    "month": ["period[M]"],
    "timestamp": ["datetime64[ns]", "period[s]"],
    "instant": [pd.DatetimeTZDtype("us", INDIA), "datetime64[ns, Asia/Tokyo]"],
    "duration": ["timedelta64[ns]", "timedelta64[s]"],
}


def generate_values(logical_type, seed):
    rng = np.random.default_rng([seed, *logical_type.encode()])
    make_value = VALUES[logical_type][0]
    return [
        None if rng.random() < 0.1 else make_value(n)
        for n in rng.integers(100, size=ROW_COUNT).tolist()
    ]


def generate_frames(logical_type, values, directory):
    """Yield a name and a frame for each way to hold the column."""
    other = {"other": np.arange(ROW_COUNT) / 2}
    arrays = {}
    for data_type in ARROW_TYPES.get(logical_type, ()):
        cells = [value and value.bytes for value in values] if logical_type == "uuid" else values
        arrays[str(data_type)] = array = pa.array(cells, data_type)
        yield f"Arrow {data_type}", pa.table({"value": array, **other})
        yield (
            f"pandas {data_type}",
            pd.DataFrame({"value": pd.arrays.ArrowExtensionArray(array), **other}),
        )
    tables = {name: pa.table({"value": array, **other}) for name, array in arrays.items()}
    for dtype in PANDAS_DTYPES.get(logical_type, ()):
        frame = pd.DataFrame({"value": pd.Series(values, dtype=object).astype(dtype), **other})
        yield f"pandas {dtype}", frame
        if not isinstance(dtype, pd.SparseDtype):
            tables[str(dtype)] = pa.table(frame)
            yield f"Arrow from {dtype}", tables[str(dtype)]
    for name, table in tables.items():
        try:
            pq.write_table(table, directory / "table.parquet")
        except pa.ArrowNotImplementedError:
            continue
        try:
            yield f"Parquet {name}", rv.read_table(directory / "table.parquet")
        except ValueError as error:
            yield f"Parquet {name}", error


@pytest.mark.parametrize("logical_type", VALUES)
def test_every_dtype_gives_the_same_schema_and_inputs(logical_type, tmp_path):
    values = pd.Series(generate_values(logical_type, seed=0), dtype=object)
    reference = pd.DataFrame({"value": values, "other": np.arange(ROW_COUNT) / 2})
    expected_encoder = Encoder.fit(reference)
    expected = expected_encoder.encode(reference)
    assert expected_encoder.schema["value"].role == VALUES[logical_type][1]
    for name, frame in generate_frames(logical_type, reference["value"].tolist(), tmp_path):
        if isinstance(frame, ValueError):
            assert "'value'" in str(frame), name
            continue
        encoder = Encoder.fit(frame)
        assert encoder.schema["value"].role == VALUES[logical_type][1], name
        assert_array_equal(encoder.encode(frame), expected, name)
        assert_array_equal(expected_encoder.encode(frame), expected, name)
        assert_array_equal(expected_encoder.encode(frame[3:4]), expected[3:4], name)
        assert_array_equal(expected_encoder.encode(frame[:9]), expected[:9], name)


def test_union_and_bool8_columns_are_used():
    values = np.arange(ROW_COUNT) % 2
    union = pa.UnionArray.from_sparse(
        pa.array(values, pa.int8()), [pa.array(values), pa.array(["a"] * ROW_COUNT)]
    )
    table = pa.table({"union": union, "flag": pa.array(values, pa.int8()).cast(pa.bool8())})
    assert_array_equal(Encoder.fit(table).encode(table), np.column_stack([values, values]))


def write_formats(frame, directory):
    """Return a path for each file format."""
    pandas_frame = frame.to_pandas()
    frame.write_parquet(directory / "polars.parquet")
    pandas_frame.to_parquet(directory / "pandas.parquet")
    pandas_frame.to_csv(directory / "pandas.csv", index=False)
    text = frame.with_columns(pl.col(pl.Duration).dt.to_string())
    text.write_csv(directory / "polars.tsv", separator="\t")
    text.write_csv(directory / "semicolons.csv", separator=";", decimal_comma=True)
    (directory / "table.csv.gz").write_bytes(gzip.compress(text.write_csv().encode()))
    frame.write_ndjson(directory / "table.jsonl")
    with xlsxwriter.Workbook(directory / "table.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        layouts = {
            date: "yyyy-mm-dd",
            datetime: "yyyy-mm-dd hh:mm:ss",
            time: "hh:mm:ss",
            timedelta: "[h]:mm:ss",
        }
        styles = {
            kind: workbook.add_format({"num_format": layout}) for kind, layout in layouts.items()
        }
        for row_index, row in enumerate([frame.columns, *frame.rows()]):
            for column_index, cell in enumerate(row):
                sheet.write(row_index, column_index, cell, styles.get(type(cell)))
    return sorted(directory.iterdir())


@pytest.mark.parametrize("seed", range(2))
def test_every_format_gives_the_same_schema_and_predictions(seed, tmp_path):
    names = ["integer", "float", "boolean", "text", "date", "timestamp", "time", "duration"]
    names += ["unit", "formatted date", "null"]
    frame = pl.DataFrame({name: generate_values(name, seed) for name in names})
    frame = frame.cast({"null": pl.String}).with_columns(
        y=np.random.default_rng(seed).integers(99, size=ROW_COUNT) / 4
    )
    X, y = frame.drop("y"), frame["y"]
    (tmp_path / "inputs").mkdir()
    paths = write_formats(frame, tmp_path / "inputs")

    def fit(*arguments):
        return rv.TabularRegressor(plain=Plain(hidden=(8,), epochs=3), n_jobs=1).fit(*arguments)

    reference = fit(X, y)
    expected = reference.predict(X)
    all_text = pd.read_csv(tmp_path / "inputs" / "pandas.csv", dtype=str).drop(columns="y")
    frames = [
        X.to_pandas(),
        X.to_pandas(use_pyarrow_extension_array=True),
        X.to_arrow(),
        X.lazy(),
        all_text,
    ]
    for arguments in [*((path, "y") for path in paths), *((features, y) for features in frames)]:
        model = fit(*arguments)
        assert model.schema_ == reference.schema_, arguments[0]
        assert_array_equal(model.predict(X), expected, str(arguments[0]))
        assert_array_equal(reference.predict(arguments[0]), expected, str(arguments[0]))

    rv.save(reference, tmp_path / "model.safetensors")
    for path in paths:
        with pytest.raises(SystemExit, match="0"):
            main(
                [
                    "predict",
                    str(tmp_path / "model.safetensors"),
                    str(path),
                    "-o",
                    str(tmp_path / "out.parquet"),
                ]
            )
        assert_array_equal(
            pl.read_parquet(tmp_path / "out.parquet")["prediction"], expected, str(path)
        )
