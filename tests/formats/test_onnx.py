"""ONNX Runtime reproduces the model's predictions on rows outside export's verification."""

import itertools
import json
import unicodedata
from datetime import datetime, timedelta
from functools import partial

import numpy as np
import onnx
import pandas as pd
import polars as pl
import pytest
import scipy.special
from formats import golden_models
from formats.golden_models import CONTINUOUS_TARGETS, LABELS, NEW_ROWS, TABLE, X, fit_model
from sklearn.compose import TransformedTargetRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import ranvier as rv
from ranvier import activations as act
from ranvier.activations.derivative_rules import DERIVATIVE_RULES
from ranvier.cli import main
from ranvier.onnx_export import models, operators, tables
from ranvier.onnx_export.categories import emit_category_codes
from ranvier.onnx_export.graph import Graph
from ranvier.recipe import Plain
from ranvier.recipe.binning import Binning
from ranvier.tables.categories import CategoricalEncoder
from ranvier.tables.column_encoders import CALENDAR_FEATURES, DatetimeEncoder

pytestmark = pytest.mark.filterwarnings("ignore::ranvier.DataWarning")

SMALL_NETWORK = Plain(hidden=(4,), epochs=2)


@pytest.fixture
def onnx_path(tmp_path):
    return tmp_path / "model.onnx"


def create_session(content):
    import onnxruntime

    onnx.checker.check_model(content, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(content, options)


def export_session(model, onnx_path):
    rv.to_onnx(model, onnx_path)
    return create_session(onnx_path.read_bytes())


def run_graph(function, *arrays):
    """Trace ``function`` into a graph, and run the graph on ``arrays``."""
    graph = Graph()
    inputs = [graph.add_input(f"x{i}", a.dtype, *a.shape[1:]) for i, a in enumerate(arrays)]
    graph.add_output("y", function(*inputs), *[None] * (arrays[0].ndim - 1))
    session = create_session(graph.serialize("test", {}))
    return session.run(None, dict(zip(graph.inputs, arrays, strict=True)))[0]


def make_feed(frame):
    """Convert a frame to graph inputs as docs/onnx.md describes."""
    frame = frame.with_columns(
        pl.col(pl.Datetime).dt.epoch("us") / 1e6, pl.col(pl.String).fill_null("")
    )
    return {name: frame[name].to_numpy() for name in frame.columns}


def assert_close(actual, expected):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    scale = abs(expected).max(axis=0, initial=0)
    assert (abs(actual - expected) <= 1e-5 * scale).all()


def test_graph_matches_model_at_any_batch_size(golden_model, onnx_path):
    name, model, _ = golden_model
    session, predictions = (
        export_session(model, onnx_path),
        golden_models.compute_predictions(name, model),
    )
    dtype = getattr(model, "dtype", np.float64)
    feed = (
        make_feed(NEW_ROWS.drop("cost", "remark"))
        if name.startswith("tabular")
        else {"X": X[:4].astype(dtype)}
    )
    for rows in ([0, 1, 2, 3], [0], [1], [], [0, 1, 2, 3] * 300):
        outputs = session.run(None, {key: array[rows] for key, array in feed.items()})
        for actual, expected in zip(outputs, predictions.values(), strict=False):
            if expected.dtype.kind == "f":
                assert_close(actual, expected[rows])
            else:
                assert actual.tolist() == expected[rows].tolist()


@pytest.mark.parametrize("name", act.names())
def test_graph_matches_builtin_activation(name, dtype):
    magnitudes = np.array([0, 1e-30, 1e-5, 0.3, 1, 2.5, 3, 6.5, 12, 30, 80, 1e3, 1e9, 1e30], dtype)
    x, default = np.stack([magnitudes, -magnitudes], axis=1), act.get(name)
    shifted = {key: value + 0.7 for key, value in default.parameters.items()}
    for activation in {default, default.using(**shifted)}:
        expected = activation(x)
        exact = run_graph(partial(operators.emit_activation, activation=activation), x)
        fused = run_graph(
            partial(operators.emit_activation, activation=activation, is_hidden=True), x
        )
        atol = 1e-7 if "softmax" in name or name == "sine" else 1e-35
        np.testing.assert_allclose(exact, expected, rtol=200 * np.finfo(dtype).eps, atol=atol)
        np.testing.assert_allclose(fused, expected, rtol=1e-5, atol=1e-6)


def test_graph_matches_traceable_numpy_functions(dtype):
    values = np.array([-40, -2, -1e-9, 0, 1e-9, 0.5, 1, 3, 40], dtype)
    a, b = (grid.ravel() for grid in np.meshgrid(values, values))
    for name in DERIVATIVE_RULES:
        function = scipy.special.expit if name == "expit" else getattr(np, name)
        operands = [a, b, -a][: getattr(function, "nin", 3)]
        is_logical = name.startswith(("bitwise", "invert"))
        with np.errstate(all="ignore"):
            expected = function(*(x != 0 if is_logical else x for x in operands))
        actual = run_graph(function, *operands)
        np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-30, err_msg=name)


def test_graph_matches_custom_activations(dtype, onnx_path):
    @act.define
    def composite(x, low=-1.0, power=3.0):
        y = act.elu(2 * x, alpha=-low) + golden_models.define_snake()(x, frequency=power)
        x *= (x > low) + (x > 1) * 0.5
        return np.where(power > 0, np.clip(x, low, max=2) ** power, 7) + y * ~(x == 0)

    @act.define
    def constant(x):
        return 2

    @act.define
    def positive(x):
        return x > 0

    for activation in (composite, composite.using(low=-0.5, power=2), constant, positive):
        net = rv.Network([3, 5, 2], activation, dtype=dtype, seed=0)
        assert_close(export_session(net, onnx_path).run(None, {"X": X.astype(dtype)})[0], net(X))


@pytest.mark.parametrize(
    "y",
    [X[:, 0] > 0, (X[:, 0] // 1).astype(np.int8), np.ones(40), (X > 0).astype(int), X[:, 1] // 1],
    ids=["binary", "int8", "one class", "multilabel", "floats"],
)
def test_graph_preserves_label_dtype_and_shape(y, onnx_path):
    rows = X.astype(np.float32)
    model = fit_model(rv.MLPClassifier(4, max_iter=2, random_state=0), rows, y)
    labels, probabilities = export_session(model, onnx_path).run(
        ["label", "probabilities"], {"X": rows}
    )
    np.testing.assert_array_equal(labels, model.predict(rows), strict=True)
    assert_close(probabilities, model.predict_proba(rows))


@pytest.mark.parametrize(
    "y", [CONTINUOUS_TARGETS, CONTINUOUS_TARGETS[:, :1], CONTINUOUS_TARGETS[:, 0]], ids=np.shape
)
def test_graph_preserves_target_shape(y, onnx_path):
    mlp = rv.MLPRegressor(hidden_layer_sizes=4, max_iter=2, random_state=0)
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    pipeline = make_pipeline(StandardScaler(with_mean=False, copy=False), mlp)
    scaled = TransformedTargetRegressor(pipeline, transformer=StandardScaler())
    for model in [scaled] if y.shape[1:] == (1,) else [mlp, scaled]:
        session = export_session(fit_model(model, frame.copy(), y), onnx_path)
        assert_close(session.run(["prediction"], {"X": X})[0], model.predict(frame.copy()))
        assert json.loads(session.get_modelmeta().custom_metadata_map["columns"]) == [*frame]


def test_nonfinite_row_gives_nan(onnx_path):
    session = export_session(rv.Network([2, 3, 1], seed=0), onnx_path)
    [outputs] = session.run(None, {"X": np.float32([[1, 2], [np.nan, 2], [1, -np.inf]])})
    assert np.isnan(outputs[:, 0]).tolist() == [False, True, True]


def test_layer_normalization_is_accurate_for_large_mean(onnx_path):
    net = rv.Network([3, 16, 2], normalization="layer", seed=0)
    net.biases[0] += 50
    [outputs] = export_session(net, onnx_path).run(None, {"X": X.astype(np.float32)})
    np.testing.assert_allclose(outputs, net(X), atol=1e-4)


def test_category_variants_match_encoder():
    columns = [
        ["New York", "São Paulo", "Straße", "МОСКВА", "O’Neil–Smith", "Inc.", "東京", " pad  ded"],
        ["007", "1.50", "-2", "True", "0", "123456789012345", "0.1", "1e3", "3."],
        ["Ms", "MS", "None", "na", "a.", "b.."],
    ]
    unseen = ["", " ", "NA", " N/A", "Na", "nan", "?", "new", "york new", "newyork", "x " * 200]
    numbers = ["7", "+7.000", "7.01", "1.5", "-02.0", "2", "1.0", "FALSE", "-0", "1000", ".1", "3"]
    near_matches = [
        "123456789012346",
        "O'neil-smith",
        "STRASSE",
        "inc",
        "b.",
        "0.10000000000000001",
    ]
    transforms = [
        *(str, str.upper, str.lower, str.title, str.swapcase),
        lambda text: f"{' ' * 300}{text}\t\r\n",
        lambda text: text.replace(" ", " \xa0 ") + ".",
        lambda text: unicodedata.normalize("NFD", text),
    ]
    texts = [*itertools.chain(*columns), *unseen, *numbers, *near_matches]
    cells = [transform(text) for text in texts for transform in transforms]
    encodings = [CategoricalEncoder(tuple(column)) for column in columns]
    actual = run_graph(
        lambda *args: emit_category_codes(args, encodings), *[np.array(cells, object)] * 3
    )
    for encoding, codes in zip(encodings, actual.reshape(3, -1), strict=True):
        expected = np.array([encoding.read(cell) for cell in cells])
        differs = (codes != expected) & ~(np.isnan(codes) & np.isnan(expected))
        assert np.array(cells)[differs].tolist() == []


def test_long_numeric_categories_stay_distinct():
    encoding = CategoricalEncoder(("0123456789012345678901", "123456789012345678902"))
    cells = [" 0123456789012345678901", "123456789012345678901", "123456789012345678903"]
    actual = run_graph(lambda x: emit_category_codes([x], [encoding]), np.array(cells, object))
    assert actual.tolist() == [0, 0, -1]


def test_graph_does_not_depend_on_hash_seed(python):
    code = """
        from ranvier.onnx_export.categories import emit_category_codes
        from ranvier.onnx_export.graph import Graph
        from ranvier.tables.categories import CategoricalEncoder
        graph, encoding = Graph(), CategoricalEncoder(("007", "1.50", "02"))
        graph.add_output("y", emit_category_codes([graph.add_input("x", object)], [encoding]))
        print(graph.serialize("test", {}).hex())
    """
    assert python.run(code, PYTHONHASHSEED=1).stdout == python.run(code, PYTHONHASHSEED=2).stdout


def test_calendar_features_match_encoder(rng):
    midnights = rng.integers(-700_000, 2_900_000, 3000) * 86_400.0
    seconds = np.concatenate([midnights, np.nextafter(midnights, -np.inf), [np.nan, 951_782_400]])
    dates = DatetimeEncoder(0, 1, tuple(CALENDAR_FEATURES))
    actual = run_graph(lambda x: x.apply_operator("Concat", *dates.expand(x)[1:], axis=0), seconds)
    np.testing.assert_array_equal(actual, np.concatenate(dates.expand(seconds)))


def test_graph_matches_binning(rng):
    def draw_rows(count):
        columns = [rng.normal(size=count), rng.integers(3, size=count), np.ones(count)]
        return np.column_stack([*columns, rng.uniform(-1, 1, count) * 1.7e308, columns[1]])

    training_rows = draw_rows(500)
    training_rows[::7, 0] = np.nan
    binning = Binning.fit(training_rows, (0, 0, 0, 0, 3))
    special_rows = np.repeat([[np.nan], [-1], [np.inf], [-np.inf], [5e-324]], 5, axis=1)
    values = np.concatenate([training_rows, draw_rows(500), special_rows])

    def emit_binning(x):
        positions = tables._emit_binning(x.apply_operator("Transpose"), binning)
        return positions.apply_operator("Transpose")

    np.testing.assert_allclose(run_graph(emit_binning, values), binning(values), rtol=2e-7)


def test_conflicting_column_names_and_date_labels_are_exported(onnx_path):
    names = ["label", "", "x1", "_0", "probabilities", "a/b:0 ü"]
    frame = pd.DataFrame(np.hstack([X, X**2]), columns=names)
    days = [datetime(2020, 1, 1).date() + timedelta(int(row > 0)) for row in X[:, 0]]
    model = rv.TabularClassifier(plain=SMALL_NETWORK, columns=dict.fromkeys(names, "number"))
    session = export_session(model.fit(frame, days), onnx_path)
    metadata = session.get_modelmeta().custom_metadata_map
    feed = {
        entry["input"]: frame[entry["name"]].to_numpy() for entry in json.loads(metadata["columns"])
    }
    assert list(feed) == ["label", "x1_", *names[2:]]
    labels, probabilities = session.run(["label_", "probabilities_"], feed)
    assert labels.tolist() == [str(day) for day in model.predict(frame)]
    assert json.loads(metadata["classes"]) == ["2020-01-01", "2020-01-02"]
    assert_close(probabilities, model.predict_proba(frame))


@pytest.mark.parametrize(
    "options", [{"effort": "fast", "width": 8}, {"plain": SMALL_NETWORK}], ids=len
)
def test_graph_matches_recipe_ensemble(options, onnx_path):
    rows = np.column_stack([X, np.arange(40) % 3])
    model = rv.TabularRegressor(loss="poisson", **options).fit(rows, np.arange(40) % 5)
    session = export_session(model, onnx_path)
    feed = {entry.name: column for entry, column in zip(session.get_inputs(), rows.T, strict=True)}
    assert_close(session.run(None, feed)[0], model.predict(rows))


def test_graph_matches_model_without_numeric_columns(onnx_path):
    frame = TABLE.select("town")
    model = rv.TabularRegressor(plain=SMALL_NETWORK).fit(frame, CONTINUOUS_TARGETS[:, 0])
    assert_close(
        export_session(model, onnx_path).run(None, make_feed(frame))[0], model.predict(frame)
    )


@pytest.mark.parametrize("activation", ["sine", "step", "tanh"])
def test_verification_tolerates_rounding_error(activation, onnx_path):
    net = rv.Network([600, 300, 300, 20], activation, "softmax", seed=0)
    assert rv.to_onnx(net, onnx_path).rows >= 100


def test_wrong_graph_is_not_written(golden_model, onnx_path, monkeypatch):
    def emit_wrong_activation(x, activation):
        return operators.emit_activation(x * 1.01, activation)

    monkeypatch.setattr(models, "emit_activation", emit_wrong_activation)
    monkeypatch.setattr(tables, "emit_activation", emit_wrong_activation)
    onnx_path.write_text("old")
    with pytest.raises(ValueError, match=r"nothing was written.*differs from the model"):
        rv.to_onnx(golden_model.model, onnx_path)
    assert onnx_path.read_text() == "old"


@pytest.mark.parametrize(
    ("attribute", "replacement"),
    [
        ("categories.UNSEEN", 0.0),
        ("categories._list_missing_markers", lambda encoding: ["-"]),
        ("string_normalization._SPACES", {}),
        ("graph.Tensor.is_nan", lambda x: x > np.inf),
        ("graph.Dual._clip", lambda x, low, high: np.maximum(x, low)),
    ],
)
def test_verification_covers_unseen_missing_and_extreme_values(
    attribute, replacement, onnx_path, monkeypatch
):
    model = rv.TabularClassifier(plain=SMALL_NETWORK).fit(TABLE, LABELS)
    monkeypatch.setattr(f"ranvier.onnx_export.{attribute}", replacement)
    with pytest.raises(ValueError, match="failed verification"):
        rv.to_onnx(model, onnx_path)


def test_export_command_writes_graph_and_rejects_invalid_paths(path, onnx_path, capsys):
    def run_export(*arguments):
        with pytest.raises(SystemExit) as caught:
            main(["export", *map(str, arguments)])
        return caught.value.code, *capsys.readouterr()

    model = rv.TabularRegressor(plain=SMALL_NETWORK).fit(
        TABLE.rename({"town": "\x1b[1mtown"}), CONTINUOUS_TARGETS
    )
    rv.save(model, path)
    saved = path.read_bytes()
    status, out, error = run_export(path, "-o", onnx_path)
    assert (status, error) == (0, "")
    assert r"string[rows]   \x1b[1mtown" in out
    assert "float64[rows, 2]  prediction" in out
    assert len(create_session(onnx_path.read_bytes()).get_inputs()) == 3
    for arguments, expected in [
        ((path, "-o", path), "would change the input"),
        ((path, "-o", "-"), "name a file"),
        ((path, "-o", onnx_path.with_name("absent") / "a"), "no directory"),
        ((onnx_path, "-o", path), "not a Ranvier model"),
        ((path,), "--output"),
    ]:
        status, out, error = run_export(*arguments)
        assert (bool(status), out, error.count("\n")) == (True, "", 1)
        assert expected in error
    assert path.read_bytes() == saved
