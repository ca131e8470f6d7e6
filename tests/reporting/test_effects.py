"""The report's Shapley values and effect curves."""

import numpy as np
import polars as pl
import pytest

import ranvier as rv
from ranvier.recipe import Plain
from ranvier.reporting import effects
from ranvier.reporting.models import Target
from ranvier.reporting.target_results import EvaluationSet


def compute_effects(model, X, y):
    data = EvaluationSet(model, X, np.arange(len(y)), None)
    return effects.compute_effects(data, [Target("y", [], 0)], seed=0, show_rows=False)


@pytest.fixture(scope="module")
def case():
    rng = np.random.default_rng(0)
    x, is_north = rng.uniform(-2, 2, 400), rng.random(400) < 0.7
    columns = {
        "sold": np.datetime64("2020-01-01") + rng.integers(0, 800, 400),
        "town": np.where(is_north, "<b>$n$", "south"),
        r"$\x$": x,
    }
    X, y = pl.DataFrame(columns), 2 * x**2 + is_north
    model = rv.TabularRegressor(plain=Plain(hidden=(16,), epochs=40, learning_rate=0.02))
    return model.fit(X, y), X, y


def test_curves_recover_the_effects(case):
    (result,) = compute_effects(*case)
    assert result.columns == [r"$\x$", "town", "sold"]
    number, category, date = result.curves
    np.testing.assert_allclose(number.effects[1], 2 * number.positions**2 - 8 / 3, atol=0.5)
    assert category.positions == ["#1", "#2"]
    np.testing.assert_allclose(category.effects[1], [0.3, -0.7], atol=0.2)
    assert date.positions[0].item().year == 2020


def test_page_has_the_plots_with_names_as_text(case):
    model, X, y = case
    html = rv.report(model, X, y, X, y, budget=0, show_rows=True).html
    section = html.partition('<section id="effects">')[2].partition("</section>")[0]
    assert section.count("<svg") == 4
    assert "&lt;b&gt;$n$" in section
    assert "<b>" not in section


def test_model_over_the_cost_limit_has_no_effects(case, monkeypatch):
    monkeypatch.setattr(effects, "_MAX_MACS", 1e3)
    assert compute_effects(*case) == []
