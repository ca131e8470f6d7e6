"""The packages that import their public names on first use."""

import importlib
from importlib.metadata import version

import pytest

import ranvier as rv


@pytest.mark.parametrize("name", ["ranvier", "ranvier.estimators", "ranvier.reporting"])
def test_every_name_in_stub_resolves(name):
    package = importlib.import_module(name)
    resolved = [getattr(package, attribute).__name__.split(".")[-1] for attribute in dir(package)]
    assert resolved == package.__all__ != []
    assert not hasattr(package, "unknown")


def test_version_matches_distribution():
    assert rv.__version__ == version("ranvier")


def test_import_loads_no_numerical_library(python):
    result = python.run("""
        import sys, ranvier.estimators, ranvier.reporting
        print(sorted({"numpy", "polars", "sklearn", "matplotlib"} & set(sys.modules)))
    """)
    assert result.stdout.strip() == "[]"


def test_loaded_tabular_estimator_does_not_import_scipy_stats(python):
    result = python.run("""
        import sys, ranvier as rv
        rv.load("tests/formats/version3/tabular_classifier.safetensors")
        print(sorted({"sklearn.base", "sklearn.metrics", "scipy.stats"} & set(sys.modules)))
    """)
    assert result.stdout.strip() == "['sklearn.base']"
