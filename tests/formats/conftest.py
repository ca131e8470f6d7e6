import os

import pytest
from formats import golden_models

from ranvier.activations import base

os.environ["ORT_DISABLE_TELEMETRY"] = "1"


@pytest.fixture(autouse=True)
def registry(monkeypatch):
    """Activations that a test defines are unregistered after it."""
    local_registry = dict(base._registry)
    monkeypatch.setattr(base, "_registry", local_registry)
    return local_registry


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


@pytest.fixture(params=golden_models.NAMES)
def golden_model(request):
    return golden_models.make_golden_model(request.param)
