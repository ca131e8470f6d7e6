"""Ranvier: feedforward neural networks that train fast on a CPU."""

import lazy_loader

# The public names are listed in __init__.pyi, and each is imported on first use.
_get_lazy_attribute, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    if name == "__version__":
        from importlib.metadata import version

        return version(__name__)
    return _get_lazy_attribute(name)
