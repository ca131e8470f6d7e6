"""The activation base class and the registry of activations by name."""

import copy
import importlib
import inspect
import pickle
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

from ranvier.activations.metadata import ActivationMetadata
from ranvier.typing import Array
from ranvier.validation import normalize_name, resolve_name, validate_float

if TYPE_CHECKING:
    from matplotlib.axes import Axes

ParameterValidator = Callable[..., object]
"""Takes the parameters as keyword arguments, and raises if a value is invalid."""

_registry: dict[str, Activation] = {}
"""Every activation, under its normalized name and each normalized alias."""


class Activation:
    """A formula that is compiled both as an array function and into the engine's kernels."""

    def __init__(
        self,
        formula: Callable[..., Any],
        metadata: ActivationMetadata,
        validator: ParameterValidator | None = None,
    ) -> None:
        self.formula = formula
        self.name = self.__name__ = formula.__name__
        self.facts = metadata
        self.initialization = metadata.initialization
        self._validator = validator
        self.parameters: dict[str, float] = {
            name: float(parameter.default)
            for name, parameter in inspect.signature(formula).parameters.items()
            if parameter.default is not parameter.empty
        }
        self._defaults = self.parameters
        self.__doc__ = formula.__doc__
        _registry.update({normalize_name(name): self for name in (self.name, *metadata.aliases)})

    def using(self, **parameters: float) -> Self:
        """Return a copy with the keyword ``parameters`` replaced, as in ``linear.using(a=2)``."""
        clone = copy.copy(self)
        clone.parameters = self._merge_parameters(parameters)
        return clone

    def plot(self, ax: Axes | None = None) -> Axes:
        """Plot the function and its derivative on ``ax`` or a new figure, and return the axes."""
        from ranvier.plotting.activation_curves import draw_activation
        from ranvier.plotting.axes import resolve_axes

        ax = resolve_axes(ax)
        draw_activation(ax, self.evaluate_curves)
        return ax

    def evaluate_curves(self, x: Array) -> tuple[str, Array, Array]:
        """Return the name of the curve that `plot` draws, and its value and derivative at ``x``."""
        raise NotImplementedError

    def _merge_parameters(self, parameters: dict[str, float]) -> dict[str, float]:
        for name in parameters.keys() - self.parameters.keys():
            allowed = ", ".join(self.parameters) or "none"
            raise TypeError(f"{self.name} has no parameter {name!r}; its parameters are: {allowed}")
        overrides = {name: validate_float(value, name) for name, value in parameters.items()}
        merged = self.parameters | overrides
        if overrides and self._validator:
            self._validator(**merged)
        return merged

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Activation) and (
            self.formula is other.formula and self.parameters == other.parameters
        )

    def __hash__(self) -> int:
        return hash(self.formula)

    def __repr__(self) -> str:
        items = self.parameters.items()
        changes = [f"{name}={value:g}" for name, value in items if value != self._defaults[name]]
        return f"{self.name}({', '.join(changes)})" if changes else self.name

    def __copy__(self) -> Self:
        clone = object.__new__(type(self))
        clone.__dict__.update(self.__dict__)
        return clone

    def __deepcopy__(self, memo: object) -> Self:
        return copy.copy(self)

    def __reduce__(self) -> tuple[Any, ...]:
        if get(self.name).formula is not self.formula:
            raise pickle.PicklingError(
                f"activations are pickled by name, and {self.name} has been redefined since this"
                " object was created; use the new definition"
            )
        return _restore, (self.name, self.parameters, self.formula.__module__)

    def __getstate__(self) -> dict[str, Any]:
        """For skops, which uses this in place of a `__reduce__` that returns a function."""
        return {"name": self.name, "parameters": self.parameters}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(vars(get(state["name"]).using(**state["parameters"])))


def get(activation: str | Activation) -> Activation:
    """Look up ``activation``, a case-insensitive name or alias. An `Activation` is returned as is.

    >>> get("LeakyReLU"), get("logistic")
    (leaky_relu, sigmoid)
    """
    if isinstance(activation, Activation):
        return activation
    if isinstance(activation, str) and (match := find_activation(activation)):
        return match
    choices = {
        name: entry for entry in map(get, names()) for name in (entry.name, *entry.facts.aliases)
    }
    return resolve_name(activation, choices, "activation")


def find_activation(name: str) -> Activation | None:
    return _registry.get(normalize_name(name))


def names() -> list[str]:
    """Return the names of all registered activations, in alphabetical order."""
    return sorted({activation.name for activation in _registry.values()})


def _restore(name: str, parameters: dict[str, float], module: str) -> Activation:
    if not find_activation(name):
        importlib.import_module(module)
    if not (registered := find_activation(name)):
        raise pickle.UnpicklingError(f"the activation {name!r} is not built in; define it first")
    return registered if registered.parameters == parameters else registered.using(**parameters)
