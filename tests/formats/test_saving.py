"""Models survive a save and load round trip, and files of earlier releases still load."""

import enum
import json
import uuid
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import sklearn.neural_network
from formats import golden_models
from formats.golden_models import LABELS, TABLE, X, compute_predictions, fit_model
from safetensors import safe_open
from sklearn.compose import TransformedTargetRegressor
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler

import ranvier as rv
from ranvier import activations as act
from ranvier import formats, losses
from ranvier.formats import container
from ranvier.recipe import Plain

pytestmark = pytest.mark.filterwarnings("ignore::ranvier.DataWarning")

FIXTURES = sorted(Path(__file__).parent.glob("version*/*.safetensors"))
UNSAVED_KEYS = {"_out_of_fold"}


def assert_same(actual, expected, key_path="model"):
    """Compare every attribute, so that one which the format omits fails the test."""
    if isinstance(expected, np.generic | float):
        np.testing.assert_equal(actual, expected, key_path)
        return
    assert type(actual) is type(expected), key_path
    if isinstance(expected, np.ndarray):
        np.testing.assert_array_equal(actual, expected, key_path, strict=True)
    elif isinstance(expected, np.random.RandomState):
        assert_same(actual.get_state(), expected.get_state(), key_path)
    elif isinstance(expected, dict):
        assert actual.keys() - UNSAVED_KEYS == expected.keys() - UNSAVED_KEYS, key_path
        for key in expected.keys() - UNSAVED_KEYS - {"_predictors"}:
            assert_same(actual[key], expected[key], f"{key_path}.{key}")
    elif isinstance(expected, list | tuple):
        assert_same(dict(enumerate(actual)), dict(enumerate(expected)), key_path)
    elif hasattr(expected, "__dict__") and not isinstance(expected, act.Activation | enum.Enum):
        assert_same(vars(actual), vars(expected), key_path)
    else:
        assert actual == expected, key_path


def save_and_load(model, path, **options):
    rv.save(model, path, **options)
    return rv.load(path)


def make_mlp(cls=rv.MLPClassifier, **options):
    return cls(**{"hidden_layer_sizes": 4, "max_iter": 3, "random_state": 0} | options)


def test_round_trip_preserves_attributes_and_predictions(golden_model, path):
    name, model, state = golden_model
    loaded = save_and_load(model, path, state=state)
    assert_same(loaded, model)
    assert_same(compute_predictions(name, loaded), compute_predictions(name, model))


def test_resumed_training_matches_uninterrupted_training(golden_model, path):
    name, model, state = golden_model
    rv.save(model, path, state=state)
    saved = formats.read(path)
    golden_models.resume_training(name, model, state)
    golden_models.resume_training(name, saved.model, saved.state)
    assert_same(saved.model, model)


def test_save_is_deterministic(golden_model, path):
    loaded, first = save_and_load(golden_model.model, path), path.read_bytes()
    rv.save(loaded, path)
    assert path.read_bytes() == first


@pytest.mark.parametrize("cls", [rv.TabularClassifier, rv.TabularRegressor])
@pytest.mark.usefixtures("short_training")
def test_round_trip_preserves_recipe_ensemble(cls, path):
    rows = np.column_stack([X, np.arange(40) % 3])
    model = cls(effort="fast", width=8, columns={3: "category"}).fit(rows, X[:, 0] // 1)
    loaded = save_and_load(model, path)
    assert_same(loaded, model)
    assert_same(loaded.predict(rows), model.predict(rows))


def test_version_1_member_settings_load_with_their_values():
    file = Path(__file__).parent / "version1" / "tabular_regressor.safetensors"
    config = rv.load(file).ensemble_.members[0].config
    assert (config.hidden, config.activation, config.epochs) == ((3,), "tanh", 9)
    assert (config.label_smoothing, config.category_dim, config.numeric_init_std) == (0, 6, 0.2)
    assert (config.basis_rate, config.basis_level_decay, config.scale_rate) == (0.5, 0.7, 4)


def test_every_golden_model_has_current_fixture():
    current = [file.stem for file in FIXTURES if file.parent.name == f"version{formats.VERSION}"]
    assert current == sorted(golden_models.FIXTURE_NAMES)


@pytest.mark.parametrize("fixture", FIXTURES, ids=lambda file: f"{file.parent.name}-{file.stem}")
def test_released_file_loads_predicts_and_saves_again(fixture, path):
    def assert_predictions(predictions):
        for method, actual in compute_predictions(fixture.stem, model).items():
            if actual.dtype.kind == "f":
                np.testing.assert_allclose(actual, predictions[method], rtol=1e-5, atol=1e-5)
            else:
                assert actual.tolist() == predictions[method]

    def assert_fields_preserved(new, old, key_path):
        if isinstance(old, list):
            new, old = dict(enumerate(new)), dict(enumerate(old))
        if not isinstance(old, dict):
            assert new == old, key_path
            return
        for key in old.keys() - {"settings", "format_version"}:
            assert_fields_preserved(new[key], old[key], f"{key_path}.{key}")

    golden_models.define_snake()
    model, notes, state = formats.read(fixture)
    expected = json.loads(fixture.with_suffix(".json").read_text())
    assert_predictions(expected["loaded"])

    rv.save(model, path, state=state or True, notes=notes)
    (old, old_tensors), (new, new_tensors) = map(container.unpack, (fixture, path))
    assert_fields_preserved(new, old, "")
    # Version 1 holds checksums of rare categories, which are no longer written.
    for name, tensor in old_tensors.items():
        if name.endswith(".rare"):
            assert name not in new_tensors
            continue
        np.testing.assert_allclose(new_tensors[name], tensor, rtol=1e-12, err_msg=name)

    golden_models.resume_training(fixture.stem, model, state)
    assert_predictions(expected["trained_on"])


def test_weights_are_readable_with_safetensors(path):
    net = rv.Network([3, 4, 2], "tanh", seed=0)
    rv.save(net, path)
    with safe_open(path, "numpy") as file:
        description, outputs = json.loads(file.metadata()["ranvier"]), X
        for index, layer in enumerate(description["model"]["layers"]):
            weights = file.get_tensor(f"model.layers.{index}.weights")
            outputs = outputs @ weights + file.get_tensor(f"model.layers.{index}.biases")
            outputs = np.tanh(outputs) if layer["activation"]["name"] == "tanh" else outputs
    np.testing.assert_allclose(outputs, net(X), atol=1e-5)


def test_partial_fit_uses_saved_optimizer_state(path):
    model = fit_model(
        make_mlp(rv.MLPRegressor, learning_rate_init=0.03, max_iter=30, dropout=0.02), X, X[:, 0]
    )
    with_state, without_state = save_and_load(model, path, state=True), save_and_load(model, path)
    for _ in range(60):
        for estimator in (model, with_state, without_state):
            estimator.partial_fit(X, X[:, 2])
    assert_same(with_state.coefs_, model.coefs_)
    assert not np.array_equal(without_state.coefs_[0], model.coefs_[0])
    assert min(with_state.score(X, X[:, 2]), without_state.score(X, X[:, 2])) > 0.9
    assert len(without_state.loss_curve_) == len(model.loss_curve_)


@pytest.mark.parametrize(
    "options",
    [
        {"random_state": np.random.RandomState(3), "early_stopping": True, "scoring": "f1_macro"},
        {"hidden_layer_sizes": (3, 2), "activation": [act.elu.using(alpha=2), "ReLU"]},
        {"n_iter_no_change": np.inf, "class_weight": {"ash": 2.5}, "dropout": [0.1]},
        {"solver": "lbfgs", "tol": 10.0, "normalization": "layer", "n_jobs": -1},
    ],
)
def test_round_trip_preserves_parameter_types(options, path):
    model = fit_model(make_mlp(**options), pd.DataFrame(X, columns=["a", "b", "ç"]), LABELS)
    assert_same(save_and_load(model, path, state=True), model)


def test_callable_scorer_is_omitted_with_warning(path):
    model = fit_model(make_mlp(scoring=lambda *_: 0.0, hidden_layer_sizes=np.array([4])), X, LABELS)
    with pytest.warns(UserWarning, match="omits the parameter scoring") as caught:
        loaded = save_and_load(model, path)
    assert caught[0].filename == __file__
    assert (loaded.scoring, loaded.hidden_layer_sizes) == (None, [4])
    assert_same(loaded.predict_proba(X), model.predict_proba(X))


@pytest.mark.parametrize("convert", [np.asarray, scipy.sparse.csr_array])
def test_round_trip_preserves_multilabel_classifier(convert, path):
    model = fit_model(make_mlp(), X.astype(np.float32), convert((X > 0).astype(int)))
    assert_same(save_and_load(model, path, state=True), model)


@pytest.mark.parametrize(
    "classes",
    [
        np.array([False, True]),
        np.array([3, 2**64 - 1], np.uint64),
        np.array([-1, 2], np.float32),
        np.array(["=1+1", "\ud800\n"]),
        np.array([b"a", b"\xff"]),
        np.array(["a", "bc"], np.dtypes.StringDType()),
        np.array(["2020-01-01", "1900-01-01"], "datetime64[ns]"),
        np.array([1, "1"], object),
        np.array([10**30, 2.0], object),
        np.array([date(2020, 1, 1), time(3, 4)]),
        np.array([datetime(2020, 1, 1, tzinfo=UTC), timedelta(days=-1, microseconds=1)]),
        np.array([Decimal("1.50"), uuid.UUID(int=5)]),
        np.array([pd.Interval(0, 1.5), pd.Period("2020Q1")]),
        np.array([pd.Timestamp("2020-01-01", tz="Europe/Oslo"), pd.Timestamp("2021", tz="UTC")]),
        np.array(pd.interval_range(pd.Timestamp("2020"), periods=2)),
    ],
    ids=lambda classes: ascii(classes[0]),
)
def test_round_trip_preserves_label_types(classes, path):
    model = rv.TabularClassifier(plain=Plain(hidden=(), epochs=1)).fit(X, np.tile(classes, 20))
    loaded = save_and_load(model, path)
    assert loaded.classes_.dtype == model.classes_.dtype
    assert loaded.classes_.tolist() == model.classes_.tolist()
    assert loaded.predict(X).tolist() == model.predict(X).tolist()


def test_save_rejects_labels_of_custom_class(path):
    model = golden_models.make_golden_model("tabular_classifier").model
    model.classes_ = np.array([*enum.Enum("Tree", "ash elm oak")])
    with pytest.raises(TypeError, match="a Tree, cannot be saved"):
        rv.save(model, path)


def test_round_trip_preserves_loss_parameters(path):
    loss = losses.huber.using(delta=0.3).scale_by(2)
    model = rv.TabularRegressor(loss=loss, plain=Plain(hidden=(), epochs=1)).fit(TABLE, X[:, 0])
    assert save_and_load(model, path).loss == loss


@pytest.mark.parametrize("options", [{"with_mean": False}, {"with_std": False}])
def test_loaded_pipeline_predicts_from_data_frame(options, path):
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    scaler = StandardScaler(**options).set_output(transform="pandas")
    model = fit_model(make_pipeline(scaler, make_mlp()), frame, LABELS)
    assert_same(save_and_load(model, path).predict_proba(frame), model.predict_proba(frame))


def test_assigned_weights_are_saved(path):
    model = fit_model(make_mlp(rv.MLPRegressor), X, X[:, 0])
    model.coefs_ = [np.ones((3, 2)), np.asfortranarray(np.ones((2, 1)))]
    model.intercepts_ = [np.zeros(2), np.array([5.0])]
    assert save_and_load(model, path).predict([[1, 2, 3]]) == [17]


def test_load_requires_unchanged_custom_activation(path, registry):
    net = golden_models.make_golden_model("custom_network").model
    del registry["snake"]
    rv.save(net, path)
    with pytest.raises(formats.ModelFileError, match=r"'snake', which is not registered.*define"):
        rv.load(path)

    @act.define
    def snake(x, frequency=1.0):
        return x + np.sin(frequency * x) ** 2

    with pytest.raises(formats.ModelFileError, match="definition has changed"):
        rv.load(path)
    golden_models.define_snake()
    assert_same(rv.load(path)(X), net(X))


def test_checkpoint_round_trips_and_is_distinct_from_model(path):
    member = golden_models.make_golden_model("tabular_regressor").model.ensemble_.members[0]
    arrays = {"a.b": X.T, "a": np.array(3), "": np.zeros((0, 2), bool), "b": X[::2].astype(">f4")}
    models = {"best": member, "net": rv.Network([2, 2]), "mlp": fit_model(make_mlp(), X, LABELS)}
    formats.save_checkpoint(path, arrays, {"round": 3}, models)
    expected = formats.Checkpoint(arrays | {"b": X[::2].astype("f4")}, {"round": 3}, models)
    assert_same(formats.load_checkpoint(path), expected)
    with pytest.raises(formats.ModelFileError, match="is a checkpoint"):
        rv.load(path)
    rv.save(models["net"], path)
    with pytest.raises(formats.ModelFileError, match="is a model, not a checkpoint"):
        formats.load_checkpoint(path)


def test_failed_save_preserves_existing_file(path):
    class Subclass(rv.Network):
        pass

    net, mlp = rv.Network([3, 2]), fit_model(make_mlp(rv.MLPRegressor), X, X[:, 0])
    nan_net, transformed = (
        net.copy(),
        TransformedTargetRegressor(mlp, func=np.exp, inverse_func=np.log),
    )
    nan_net.weights[0][0, 0] = np.nan
    sklearn_mlp = sklearn.neural_network.MLPRegressor()
    sklearn_mlp.coefs_ = []
    path.write_text("old")
    for model, options, error, pattern in [
        (Subclass([3, 2]), {}, TypeError, "not a .*Subclass"),
        (sklearn_mlp, {}, TypeError, "from_sklearn"),
        (rv.MLPClassifier(), {}, NotFittedError, "not fitted"),
        (rv.TabularRegressor(), {}, NotFittedError, "not fitted"),
        (make_pipeline(MinMaxScaler(), mlp), {}, TypeError, "has sklearn.MinMaxScaler"),
        (make_pipeline(mlp), {}, TypeError, "one StandardScaler"),
        (fit_model(transformed, X, X[:, 0]), {}, TypeError, "FunctionTransformer"),
        (nan_net, {}, ValueError, "NaN"),
        (net, {"state": True}, TypeError, "history.state"),
        (net, {"state": {"mean.0": np.zeros(9)}}, ValueError, "matches no array"),
        (net, {"state": {"seed": "7"}}, TypeError, "real numbers"),
        (mlp, {"state": {}}, TypeError, "state=True"),
        (net, {"notes": {"file": path}}, TypeError, "JSON"),
    ]:
        with pytest.raises(error, match=pattern):
            rv.save(model, path, **options)
    assert [file.read_text() for file in path.parent.iterdir()] == ["old"]


def test_network_saves_without_scikit_learn_or_onnx(python, path):
    result = python.run(f"""
        import sys
        sys.modules.update(dict.fromkeys(["sklearn", "onnx", "onnxruntime", "polars"]))
        import ranvier as rv
        rv.save(rv.Network([2, 1]), {str(path)!r})
        try:
            rv.to_onnx(rv.load({str(path)!r}), {str(path)!r})
        except ImportError as error:
            print(error)
    """)
    assert "needs onnx, which is not installed" in result.stdout
