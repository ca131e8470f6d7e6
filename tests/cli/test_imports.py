"""The commands that only predict do not wait for libraries that they do not use."""

import pytest

SLOW_LIBRARIES = {"sklearn", "scipy", "pandas", "matplotlib", "numba", "rich.console"}


@pytest.fixture
def list_imports(python, shops, tmp_path):
    """Run a command in a new process, and return the modules that it imported."""

    def run(*arguments):
        code = f"""
            import sys
            from ranvier.cli import main
            try:
                main({list(map(str, arguments))})
            finally:
                print(*sys.modules)
        """
        modules = set(python.run(code).stdout.splitlines()[-1].split())
        if "numba" in modules:  # The run compiled, and the next one loads from the cache.
            modules = set(python.run(code).stdout.splitlines()[-1].split())
        return modules

    return run


@pytest.mark.parametrize(("target", "options"), [("rent", ["--interval", 0.9]), ("town", [])])
def test_predict_imports_no_slow_library(list_imports, models, tmp_path, target, options):
    modules = list_imports("predict", models[target], tmp_path / "shops.csv", *options)
    assert modules & SLOW_LIBRARIES == set()
    assert "polars" in modules


def test_evaluate_imports_no_slow_library(list_imports, models, tmp_path):
    modules = list_imports("evaluate", models["town"], tmp_path / "shops.csv")
    assert modules & SLOW_LIBRARIES == set()
    assert "polars" in modules
