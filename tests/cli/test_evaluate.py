"""`ranvier evaluate`, against scikit-learn's scores of the same model."""

import json

import polars as pl
import pytest
from sklearn import metrics

import ranvier as rv


@pytest.fixture
def evaluate(ranvier, models):
    def run(model, table, *options):
        table.write_csv("new.csv")
        result = ranvier("evaluate", models.get(model, model), "new.csv", "--json", *options)
        return json.loads(result.output) if result.status == 0 else result.error_message

    return run


def get_score(result, name, model="network"):
    return pytest.approx(result["scores"][name][model]["value"])


def test_regression_scores_use_weights_and_skip_missing_targets(evaluate, models, new_shops):
    table = new_shops.with_columns(rent=pl.when(pl.col("ShopId") > 2).then("rent"))
    result = evaluate("rent", table.rename({"rent": "paid"}), "--target=PAID", "--weight=shop_id")
    assert "Excluded rows with no target: 3." in result["notes"]
    rows, model = new_shops[3:], rv.load(models["rent"])
    pair, weights = (rows["rent"], model.predict(rows)), {"sample_weight": rows["ShopId"]}
    assert metrics.root_mean_squared_error(*pair, **weights) == get_score(result, "rmse")
    assert get_score(result, "r2", "constant") == 0


def test_labels_match_regardless_of_case(evaluate, models, new_shops):
    result = evaluate("town", new_shops.with_columns(pl.col("town").str.to_uppercase()))
    model = rv.load(models["town"])
    assert model.score(new_shops, new_shops["town"]) == get_score(result, "accuracy")
    south = model.predict_proba(new_shops)[:, 1]
    assert metrics.roc_auc_score(new_shops["town"], south) == get_score(result, "roc_auc")
    assert result["against"]["constant"]["outcome"] == "better"


def test_unseen_label_counts_as_an_error(evaluate, new_shops):
    result = evaluate("town", new_shops.with_columns(pl.col("town").replace("north", "west")))
    assert result["scores"]["accuracy"]["network"]["value"] < 0.5
    assert "such as 'west', count as errors" in result["notes"][-1]
    assert "No label to score" in evaluate("town", new_shops.with_columns(town=0))


def test_repeated_rows_of_a_group_keep_the_margin(evaluate, new_shops):
    once = evaluate("rent", new_shops)["scores"]["rmse"]["network"]
    repeated = evaluate("rent", pl.concat([new_shops] * 4), "--group", "ShopId")
    assert repeated["scores"]["rmse"]["network"] == pytest.approx(once)


def test_one_row_has_a_score_but_no_margin(evaluate, ranvier, models, new_shops):
    assert evaluate("rent", new_shops[0])["scores"]["rmse"]["network"]["margin"] is None
    assert "undefined" in ranvier("evaluate", models["rent"], "new.csv").output


@pytest.mark.usefixtures("short_training")
def test_each_of_several_targets_is_scored(evaluate, shops):
    model = rv.TabularRegressor(effort="fast").fit(shops["town", "veneer"], shops["rent", "area"])
    rv.save(model, "both.safetensors")
    _, area = evaluate("both.safetensors", shops)["targets"]
    error = metrics.mean_absolute_error(shops["area"], model.predict(shops)[:, 1])
    assert error == get_score(area, "mean_absolute_error")
    assert "once for each" in evaluate("both.safetensors", shops, "--target", "rent")


def test_evaluate_rejects_invalid_targets_and_models(evaluate, new_shops):
    assert "lacks the model's column 'rent'" in evaluate("rent", new_shops.drop("rent"))
    assert "holds no values" in evaluate("rent", new_shops.with_columns(rent=None))
    assert "cannot be the --target" in evaluate("rent", new_shops, "--target", "area")
    rv.save(rv.Network([2, 1]), "bare.safetensors")
    assert "Only a regressor" in evaluate("bare.safetensors", new_shops)
