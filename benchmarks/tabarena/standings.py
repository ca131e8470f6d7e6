"""Error ratios, wins and Elo ratings against TabArena's published scores."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression

from benchmarks.tabarena.fitting import Variant

REFERENCE_METHOD, REFERENCE_ELO = "RF (default)", 1000
ELO_PER_LOGIT = 400 / math.log(10)
CATBOOST, REALMLP = "CAT (default)", "REALMLP_GPU (tuned + ensemble)"
SELECTED_METHODS = {
    "TA-TABPFN-3 (default)": "TabPFN-3, pretrained",
    "TABICLV2 (default)": "TabICLv2, pretrained",
    REALMLP: "RealMLP, tuned ensemble",
    "TABM_GPU (tuned + ensemble)": "TabM, tuned ensemble",
    "GBM (tuned + ensemble)": "LightGBM, tuned ensemble",
    CATBOOST: "CatBoost",
    "XGB (default)": "XGBoost",
    "GBM (default)": "LightGBM",
    REFERENCE_METHOD: "Random forest",
}
"""The published methods that the summary and the plot name, with their display names."""


def compute_elo(errors: pd.DataFrame) -> pd.Series:
    """Fit a Bradley-Terry model to ``errors``, of shape (tables, methods). A tie is half a win."""
    values, identity = errors.to_numpy(), np.eye(errors.shape[1])
    wins = (np.sign(values[:, np.newaxis] - values[..., np.newaxis]).sum(axis=0) + len(values)) / 2
    winners, losers = np.nonzero(1 - identity)
    pairs = identity[winners] - identity[losers]
    # The slight penalty keeps the rating of an undefeated method finite.
    model = LogisticRegression(alpha=1e-4, fit_intercept=False, solver="newton-cholesky", tol=1e-8)
    labels, weights = np.repeat([1, 0], len(pairs)), np.tile(wins[winners, losers], 2)
    model.fit(np.vstack([pairs, -pairs]), labels, weights)
    ratings = pd.Series(model.coef_[0] * ELO_PER_LOGIT, errors.columns)
    return ratings - ratings[REFERENCE_METHOD] + REFERENCE_ELO


def compute_standings(records: pd.DataFrame, published: pd.DataFrame) -> pd.DataFrame:
    """Return a row for the one method in ``records``, and for each that has all of its tables.

    A ratio is the error in ``records`` over the other method's, and a win is a ratio below 1.
    """
    scores = pd.concat([records, published[published["name"].isin(records["name"])]])
    errors = scores.pivot(index="name", columns="method", values="error").dropna(axis="columns")
    seconds = scores.pivot(index="name", columns="method", values="seconds")[errors.columns]
    by_table = records.set_index("name")
    ratios = errors.rdiv(by_table["error"], axis="index")
    standings = {
        "mean_ratio": np.exp(np.log(ratios).mean()),
        "median_ratio": ratios.median(),
        "worst_ratio": ratios.max(),
        "wins": (ratios < 1).sum(),
        "tables": len(errors),
        "elo": compute_elo(errors),
        "seconds": seconds.div(by_table["rows"] / 1000, axis="index").median(),
    }
    return pd.DataFrame(standings).sort_values("elo", ascending=False)


def format_standings(standings: pd.DataFrame, label: str) -> list[dict[str, str]]:
    """Return the rows for ``label`` and for `SELECTED_METHODS`, in order of Elo."""
    rows = []
    for row in standings[standings.index.isin([label, *SELECTED_METHODS])].itertuples():
        comparison = {
            "error ratio, geometric mean": f"{row.mean_ratio:.3f}",
            "median": f"{row.median_ratio:.3f}",
            "worst": f"{row.worst_ratio:.3f}",
            "Ranvier wins": f"{row.wins} of {row.tables}",
        }
        rows.append(
            {"method": row.Index}
            | (dict.fromkeys(comparison, "") if row.Index == label else comparison)
            | {"Elo": f"{row.elo:.0f}", "seconds per 1,000 rows": f"{row.seconds:,.1f}"}
        )
    return rows


def format_table_results(records: pd.DataFrame, published: pd.DataFrame) -> list[dict[str, str]]:
    """Return a row for each table in ``records``."""
    errors = published.pivot(index="name", columns="method", values="error")
    return [
        {
            "table": record["name"],
            "training rows": f"{record['rows']:,}",
            "error": f"{record['error']:.4g}",
            **{
                f"over {method}": f"{record['error'] / errors.at[record['name'], method]:.3f}"
                for method in (CATBOOST, REALMLP)
            },
            "CPU seconds": f"{record['seconds']:.1f}",
            "networks": _format_sizes(record["sizes"]),
            "90% coverage": f"{record['coverage']:.1%}" if pd.notna(record.get("coverage")) else "",
        }
        for record in records.to_dict("records")
    ]


def format_ablation(records: pd.DataFrame, variants: Sequence[Variant]) -> list[dict[str, str]]:
    """Return a row for each variant after the first, with the first's error over its error."""
    errors, rows = records.pivot(index="name", columns="method", values="error"), []
    for variant in variants[1:]:
        ratios = errors[variants[0].label] / errors[variant.label]
        rows.append(
            {
                "part": variant.ablation,
                "error with it over error without": f"{np.exp(np.log(ratios).mean()):.3f}",
                "median": f"{ratios.median():.3f}",
                "better": str((ratios < 1).sum()),
                "worse": str((ratios > 1).sum()),
            }
        )
    return rows


def _format_sizes(sizes: list[list[int]]) -> str:
    counts = Counter("-".join(map(str, layer_sizes)) for layer_sizes in sizes)
    return ", ".join(text if count == 1 else f"{count} × {text}" for text, count in counts.items())
