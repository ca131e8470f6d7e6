"""``monotonic_cst`` holds for every input, even where the training data contradicts it."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_array_equal

import ranvier as rv
from ranvier.recipe import Plain

pytestmark = [
    pytest.mark.usefixtures("short_training"),
    pytest.mark.filterwarnings("ignore::ranvier.DataWarning"),
]

CONSTRAINTS = {"area": 1, "age": -1}
GRID = np.concatenate([[-1e9, -50], np.linspace(-4, 4, 161), [50, 1e9]])
PROBE_COUNT = 30


def make_table(row_count, seed=0):
    """The target is monotonic in no column, and depends on a product of two."""
    rng = np.random.default_rng(seed)
    area, age, noise, free = rng.normal(size=(4, row_count))
    town = rng.choice(["north", "south", "east"], row_count)
    y = area - age + 2 * np.sin(3 * area) + age**2 + 2 * area * free + (town == "east") + noise / 5
    area[::17] = np.nan
    return pl.DataFrame({"town": town, "area": area, "free": free, "age": age}), y


X, Y = make_table(600)
POSITIVE_Y = np.exp(Y / 5)


def create_regressor(**parameters):
    return rv.TabularRegressor(**{"effort": "fast", "monotonic_cst": CONSTRAINTS} | parameters)


def compute_min_step(predict, table=None, constraints=CONSTRAINTS):
    """Return the smallest relative step along `GRID` in a constraint's direction."""
    if table is None:
        table = make_table(PROBE_COUNT, seed=1)[0].with_columns(pl.col("free") * 3)
    rows, steps = table[np.repeat(np.arange(PROBE_COUNT), len(GRID))], []
    for name, direction in constraints.items():
        predictions = predict(rows.with_columns(pl.Series(name, np.tile(GRID, PROBE_COUNT))))
        curves = predictions.reshape(PROBE_COUNT, len(GRID), -1) * direction
        assert np.ptp(curves, axis=1).max() > 0
        scales = np.maximum(abs(curves[:, 1:]), 1)
        steps.append((np.diff(curves, axis=1) / scales).min())
    return min(steps)


def assert_monotonic(predict, *arguments):
    assert compute_min_step(predict, *arguments) > -2e-6


def test_unconstrained_model_violates_constraints():
    assert compute_min_step(create_regressor(monotonic_cst=None).fit(X, Y).predict) < -0.01


@pytest.mark.parametrize(
    "parameters",
    [
        {},
        {"depth": 0},
        {"depth": 3, "width": 7, "activation": "tanh"},
        {"plain": Plain((16, 16), epochs=10)},
        {"plain": Plain((), epochs=20, learning_rate=0.02)},
        {"loss": "gamma"},
        {"loss": "quantile", "quantile": 0.8},
        {"target_transform": "log"},
        {"time_limit": 0.01},
    ],
    ids=str,
)
def test_regression_is_monotonic(parameters):
    assert_monotonic(create_regressor(**parameters).fit(X, POSITIVE_Y).predict)


def test_relu_logits_are_exactly_monotonic_for_every_target():
    model = create_regressor(monotonic_cst=np.array([0, 1, 0, -1]))
    assert compute_min_step(model.fit(X, np.column_stack([Y, -Y])).predict) >= 0


def test_distilled_classifier_is_monotonic_after_loading_and_in_onnx(tmp_path):
    import onnxruntime

    model = rv.TabularClassifier(monotonic_cst=CONSTRAINTS).fit(X, np.where(Y > 1, "yes", "no"))
    assert model.ensemble_.is_distilled
    rv.save(model, tmp_path / "model.safetensors")
    loaded = rv.load(tmp_path / "model.safetensors")
    assert loaded.monotonic_cst == CONSTRAINTS
    assert_monotonic(lambda rows: loaded.predict_proba(rows)[:, 1])
    rv.to_onnx(loaded, tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")

    def predict_with_onnx(rows):
        inputs = {column.name: column.to_numpy() for column in rows}
        return session.run(["probabilities"], inputs)[0][:, 1]

    assert_monotonic(predict_with_onnx)


@pytest.mark.usefixtures("minimal_training")
def test_streamed_model_is_monotonic():
    model = create_regressor().fit(X.with_columns(y=Y).lazy(), "y", stream=True)
    assert_monotonic(model.predict)


@pytest.mark.parametrize("plain", [None, Plain((), epochs=20, learning_rate=0.02)], ids=str)
def test_update_keeps_constraints(plain):
    model = create_regressor(plain=plain, warm_start=True).fit(X, Y)
    table, y = make_table(600, seed=2)
    table = table.with_columns(pl.col("area") * -2, pl.col("age") * -2)
    old_score = model.score(table, y)
    assert model.fit(table, y).score(table, y) > old_score
    assert_monotonic(model.predict)


@pytest.mark.parametrize("constraints", [None, {"area": -1}, {"age": -1}], ids=str)
@pytest.mark.usefixtures("minimal_training")
def test_update_cannot_add_constraint(constraints):
    model = create_regressor(monotonic_cst=constraints).fit(X, Y)
    with pytest.raises(ValueError, match="cannot add a constraint"):
        model.set_params(warm_start=True, monotonic_cst=CONSTRAINTS).fit(X, Y)


def test_wide_table_is_monotonic(rng):
    table = pl.DataFrame(rng.normal(size=(80, 300)))
    y = table["column_0"].to_numpy() + 3 * np.sin(3 * table["column_0"].to_numpy())
    model = create_regressor(monotonic_cst={0: 1}).fit(table, y)
    assert_monotonic(model.predict, table, {"column_0": 1})


@pytest.mark.filterwarnings("ignore::ranvier.NoLearningWarning")
def test_constrained_column_has_no_trend(rng):
    table = pl.DataFrame({"day": np.linspace(-1, 1, 600)})
    y = rng.normal(size=600) - 30 * table["day"].to_numpy()
    for constraints, has_trend in (None, True), ({"day": 1}, False):
        model = create_regressor(monotonic_cst=constraints).fit(table, y, time_column="day")
        assert bool(model.ensemble_.target_transform.trend) == has_trend


def test_generated_inputs_exclude_constrained_columns(rng):
    values = rng.normal(size=(1500, 4))
    y = np.tanh(9 * (values[:, 0] - values[:, 1])) + np.tanh(9 * (values[:, 2] - values[:, 3]))
    model = create_regressor(monotonic_cst=[1, 0, 0, 0]).fit(values, y)
    operands = {index for item in model.ensemble_.binning.generated for index in item[1:3]}
    assert {2, 3} <= operands <= {1, 2, 3}


def test_obeyed_constraints_keep_accuracy(rng):
    values = rng.normal(size=(4000, 3))
    y = np.tanh(2 * values[:, 0]) * (1 + np.sin(values[:, 2])) - np.exp(values[:, 1] / 2)
    y += rng.normal(0, 0.3, len(y))
    free, constrained = (
        create_regressor(monotonic_cst=constraints).fit(values[:2000], y[:2000])
        for constraints in (None, [1, -1, 0])
    )
    errors = [np.std(model.predict(values[2000:]) - y[2000:]) for model in (free, constrained)]
    assert errors[1] < 1.05 * errors[0]


def test_zero_constraints_and_constant_column_change_nothing():
    table = X.with_columns(constant=1.0)
    expected, actual = (
        create_regressor(monotonic_cst=constraints).fit(table, Y).predict(table)
        for constraints in (None, {"town": 0, "area": 0, "constant": 1})
    )
    assert_array_equal(actual, expected)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"monotonic_cst": {"aera": 1}}, "monotonic_cst.*aera"),
        ({"monotonic_cst": {9: 1}}, "monotonic_cst.*index 9"),
        ({"monotonic_cst": {"town": 1}}, "town.*category"),
        ({"monotonic_cst": {"date": 1}}, "date.*date"),
        ({"monotonic_cst": {"area": 2}}, "1, -1 or 0 for .area.; got 2"),
        ({"monotonic_cst": [1, 0]}, "2 entries, but X has 5 columns"),
        ({"activation": "gelu"}, "got gelu"),
        ({"plain": Plain(activation="silu")}, "got silu"),
    ],
)
def test_invalid_constraint_raises(parameters, message):
    table = X.with_columns(date=np.datetime64("2021-01-01") + np.arange(len(X)))
    with pytest.raises(ValueError, match=message):
        create_regressor(**parameters).fit(table, Y)


def test_three_classes_raise():
    with pytest.raises(ValueError, match=r"two classes.*got 3"):
        rv.TabularClassifier(monotonic_cst=CONSTRAINTS).fit(X, np.digitize(Y, [0, 2]))
