"""A feedforward network whose parameters are NumPy arrays."""

import copy
import itertools
import math
import time
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ranvier import activations, losses
from ranvier.activations import Activation
from ranvier.engine import trainer_cache
from ranvier.engine.dataset import RowSubset, Sparse, TrainingData, as_finite_table
from ranvier.engine.embedding import Embedding
from ranvier.engine.layers import Layer, Normalization, NormalizationType
from ranvier.engine.predictor import NotFiniteError, Predictor
from ranvier.engine.trainer import TrainerConfig
from ranvier.initialization import initialize_weights
from ranvier.network_summary import plot_layers, summarize_layers
from ranvier.parameter_list import IdentitySnapshot, ParameterList
from ranvier.system_memory import check_available_memory
from ranvier.torch_conversion import create_sequential, read_sequential
from ranvier.typing import Array, Seed
from ranvier.validation import (
    as_finite_array,
    as_finite_csr,
    as_numeric_array,
    require_finite,
    resolve_name,
    validate_integer,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_NORMALIZATION_TYPES: dict[str, NormalizationType] = {"batch": "batch", "layer": "layer"}


class LayerTrace(NamedTuple):
    """One layer's pre-activations and outputs, each of shape (rows, units)."""

    weighted_sums: Array
    outputs: Array


class Gradients(NamedTuple):
    """The mean loss, and its gradient in the shapes of the weights and biases."""

    loss: float
    weights: list[Array]
    biases: list[Array]
    scales: list[Array]
    """Gradients of the normalization layers' scales; empty without normalization."""
    shifts: list[Array]


class Network:
    """Fully connected layers, each followed by an activation.

    Args:
        sizes: The width of the input, of each hidden layer and of the output.
        activation: The hidden layers' activation, or a list with one per hidden layer.
        output: The output layer's activation.
        dtype: ``"float32"`` or ``"float64"``.
        seed: Seeds the initial weights, which are normal with He, LeCun or Glorot variance
            according to each layer's activation. Biases start at zero.
        normalization: ``"batch"`` or ``"layer"``, before each hidden activation.
        embedding: Maps each input to a learned vector. ``sizes[0]`` is their total width.

    >>> net = Network([2, 1], output="step")
    >>> net.weights[0] = [[1], [1]]
    >>> net.biases[0] = [-1.5]
    >>> net([[0, 1], [1, 1]])
    array([[0.],
           [1.]], dtype=float32)
    """

    def __init__(
        self,
        sizes: Sequence[int],
        activation: str | Activation | Sequence[str | Activation] = "relu",
        output: str | Activation = "linear",
        dtype: DTypeLike = "float32",
        seed: Seed = None,
        normalization: NormalizationType | None = None,
        embedding: Embedding | None = None,
    ) -> None:
        self._allocate(sizes, activation, output, dtype, normalization, embedding)
        initialize_weights(self._weights, self.activations, seed)

    @classmethod
    def create_zeros(
        cls,
        sizes: Sequence[int],
        activation: str | Activation | Sequence[str | Activation] = "relu",
        output: str | Activation = "linear",
        dtype: DTypeLike = "float32",
        normalization: NormalizationType | None = None,
        embedding: Embedding | None = None,
    ) -> Network:
        """Return a network whose weights are zero, for a caller that then assigns them.

        ``sizes``, ``activation``, ``output``, ``dtype``, ``normalization`` and ``embedding`` are as
        in the constructor, which spends most of its time on drawing the weights.
        """
        net = cls.__new__(cls)
        net._allocate(sizes, activation, output, dtype, normalization, embedding)
        return net

    def _allocate(
        self,
        sizes: Sequence[int],
        activation: str | Activation | Sequence[str | Activation],
        output: str | Activation,
        dtype: DTypeLike,
        normalization: NormalizationType | None,
        embedding: Embedding | None,
    ) -> None:
        self._sizes = _validate_sizes(sizes)
        self._activations = (
            *_resolve_hidden_activations(activation, len(self.sizes) - 2),
            activations.get(output),
        )
        self._dtype = _validate_dtype(dtype)
        self._embedding = embedding and embedding.validate(self.sizes[0], self.dtype)
        check_available_memory(
            self.parameter_count * self.dtype.itemsize, f"a network of {self.sizes}"
        )
        shapes = list(itertools.pairwise(self.sizes))
        self._weights = ParameterList.create_zeros("weights", shapes, self.dtype)
        self._biases = ParameterList.create_zeros(
            "biases", [shape[1:] for shape in shapes], self.dtype
        )
        normalization_type = (
            None
            if normalization is None
            else resolve_name(normalization, _NORMALIZATION_TYPES, "normalization")
        )
        self._normalization = normalization_type
        self._normalizations = tuple(
            Normalization(
                normalization_type,
                *(np.full(unit_count, initial_value, self.dtype) for initial_value in (1, 0, 0, 1)),
            )
            for unit_count in self.sizes[1:-1]
            if normalization_type
        )
        self._predictors: dict[object, tuple[IdentitySnapshot, Any]] = {}

    @property
    def sizes(self) -> tuple[int, ...]:
        return self._sizes

    @property
    def embedding(self) -> Embedding | None:
        return self._embedding

    @property
    def input_count(self) -> int:
        """The number of columns that ``X`` must have."""
        return len(self._embedding.widths) if self._embedding else self._sizes[0]

    @property
    def activations(self) -> tuple[Activation, ...]:
        """Each layer's activation; the last is the output's."""
        return self._activations

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._dtype

    @property
    def parameter_count(self) -> int:
        """The number of weights and biases."""
        return sum((fan_in + 1) * fan_out for fan_in, fan_out in itertools.pairwise(self.sizes))

    @property
    def weights(self) -> list[Array]:
        """Each layer's weights, of shape (inputs, outputs). Edit them in place, or assign."""
        return self._weights

    @weights.setter
    def weights(self, arrays: Iterable[ArrayLike]) -> None:
        self._weights[:] = arrays

    @property
    def biases(self) -> list[Array]:
        """Each layer's biases, of shape (outputs,). Edit them in place, or assign."""
        return self._biases

    @biases.setter
    def biases(self, arrays: Iterable[ArrayLike]) -> None:
        self._biases[:] = arrays

    @property
    def normalization(self) -> NormalizationType | None:
        return self._normalization

    @property
    def normalizations(self) -> tuple[Normalization, ...]:
        """Each hidden layer's scale, shift and running statistics, if any. Edit them in place."""
        return self._normalizations

    def __call__(self, X: ArrayLike, threads: int | None = None) -> Array:
        """Return the outputs, of shape (rows, outputs), or (outputs,) for a single row.

        Args:
            X: Inputs of shape (rows, inputs), dense or sparse, or one row of shape (inputs,).
            threads: Maximum thread count; by default, all cores.
        """
        return self._predict(X, True, threads)

    def scores(self, X: ArrayLike, threads: int | None = None) -> Array:
        """Return the logits: like ``net(X, threads)``, but before the output activation."""
        return self._predict(X, False, threads)

    def trace(self, X: ArrayLike, threads: int | None = None) -> list[LayerTrace]:
        """Return each layer's pre-activations (after any normalization) and outputs.

        ``X`` and ``threads`` are as in ``net(X, threads)``.
        """
        outputs, traces = self._validate_inputs(X), list[LayerTrace]()
        predictors = self._get_cached_predictor("trace", self._build_layer_predictors)
        for activation, (predict_preactivations, predict_outputs) in zip(
            self.activations, predictors, strict=True
        ):
            preactivations = predict_preactivations(outputs, threads)
            # Calling the activation would ignore `threads`, and sum a softmax in another order.
            if isinstance(activation, activations.Elementwise) and threads is None:
                outputs = activation(preactivations)
            else:
                outputs = predict_outputs(outputs, threads)
            traces.append(LayerTrace(preactivations, outputs))
        return traces

    def gradients(
        self,
        X: ArrayLike,
        y: ArrayLike,
        loss: str | losses.Loss | None = None,
        threads: int | None = None,
    ) -> Gradients:
        """Return the full-batch loss and its gradient. The network is not modified.

        Args:
            X: Inputs of shape (rows, inputs), dense or sparse.
            y: Targets of shape (rows, outputs), or class labels of shape (rows,).
            loss: A name or a `Loss`; by default, the output activation's.
            threads: Maximum thread count; by default, all cores.
        """
        data = self.validate_data(X, y, loss)
        layers = self.get_layers()
        config = TrainerConfig.from_data(layers, data, None, len(data.targets), threads)
        trainer = trainer_cache.acquire_trainer(self, layers, config, data)
        start_time = time.perf_counter()
        mean_loss = trainer.compute_gradient()
        if math.isinf(mean_loss):
            raise OverflowError(f"the loss overflows {self.dtype}; scale X, y or the weights down")
        gradient_by_id = {
            id(buffer.source): buffer.to_source_layout(buffer.gradient)
            for buffer in trainer.parameter_buffers
        }
        scales, shifts = ([norm[field] for norm in self.normalizations] for field in (1, 2))
        groups = self.weights, self.biases, scales, shifts
        copies = [[gradient_by_id[id(array)].copy() for array in group] for group in groups]
        trainer_cache.release_trainer(self, trainer, time.perf_counter() - start_time)
        return Gradients(mean_loss, *copies)

    def summary(self) -> str:
        """Return a table of each layer's units, activation and parameter count.

        >>> Network([4, 16, 3], output="softmax").summary()
        layer            units  activation  parameters
        input                4                       0
        hidden 1            16        relu          80
        output               3     softmax          51
        total (float32)                            131
        """
        return summarize_layers(self.get_layers())

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the first 8 units of each layer on ``ax`` or a new figure, and return the axes.

        A positive weight is blue and a negative one orange. Its width shows its magnitude.
        """
        return plot_layers(self.get_layers(), ax)

    def copy(self) -> Network:
        """Return a deep copy."""
        return copy.deepcopy(self)

    def fold_parameters(self) -> Network:
        """Return a copy with its embedding folded into one lookup table: smaller and faster."""
        net = self.copy()
        net._embedding = net.embedding and net.embedding.fold_parameters()
        return net

    @classmethod
    def from_sklearn(cls, model: Any) -> Network:
        """Return a copy of the network in ``model``, a fitted MLPClassifier or MLPRegressor."""
        if not all(hasattr(model, name) for name in ("coefs_", "intercepts_", "out_activation_")):
            raise TypeError(
                f"model must be a fitted MLPClassifier or MLPRegressor; this"
                f" {type(model).__name__} has no coefs_"
            )
        if isinstance(fitted_net := getattr(model, "network_", None), Network):
            return fitted_net.copy()
        sizes = [len(model.coefs_[0]), *map(len, model.intercepts_)]
        net = cls.create_zeros(
            sizes, model.activation, model.out_activation_, model.coefs_[0].dtype
        )
        net.weights, net.biases = model.coefs_, model.intercepts_
        return net

    @classmethod
    def from_torch(cls, model: Any, output: str | Activation | None = None) -> Network:
        """Return a network that computes the outputs of ``model`` in evaluation mode.

        Args:
            model: A ``torch.nn.Sequential`` of Linear, normalization and activation modules. It
                is not modified. A module that Ranvier lacks raises a ValueError that names it.
            output: Replaces the output activation, such as ``"softmax"`` for a model that
                returns logits.
        """
        layers, dtype = read_sequential(model)
        *hidden, last = (layer.activation for layer in layers)
        sizes = [len(layers[0].weights), *(len(layer.biases) for layer in layers)]
        norms = [layer.normalization for layer in layers if layer.normalization]
        normalization = norms[0].kind if norms else None
        net = cls.create_zeros(sizes, hidden, output or last, dtype, normalization)
        net.weights = [layer.weights for layer in layers]
        net.biases = [layer.biases for layer in layers]
        for destination, source in zip(net.normalizations, norms, strict=True):
            for array, values in zip(destination[1:], source[1:], strict=True):
                array[:] = values
        return net

    def to_torch(self) -> Any:
        """Return a copy as a ``torch.nn.Sequential``, in evaluation mode."""
        return create_sequential(self.get_layers())

    def get_arrays(self) -> list[Array]:
        """Return every parameter and running statistic, without copying."""
        statistics = (array for norm in self.normalizations for array in norm[1:])
        tables = self.embedding.get_arrays() if self.embedding else []
        return [*self.weights, *self.biases, *statistics, *tables]

    def get_layers(self, include_output_activation: bool = True) -> list[Layer]:
        """Return the engine's layers; without ``include_output_activation`` the last is linear."""
        arrays = self._weights.validate(), self._biases.validate()
        for index, norm in enumerate(self.normalizations):
            for name, array in zip(norm._fields[1:], norm[1:], strict=True):
                as_finite_array(array, f"normalizations[{index}].{name}", self.dtype)
        layer_activations = (
            self.activations
            if include_output_activation
            else (*self.activations[:-1], activations.linear)
        )
        layer_fields = itertools.zip_longest(*arrays, layer_activations, self.normalizations)
        first, *rest = (Layer(*fields) for fields in layer_fields)
        return [first._replace(embedding=self._embedding), *rest]

    def _validate_inputs(self, X: ArrayLike, name: str = "X") -> Array | Sparse:
        """Return ``X`` as a finite (rows, inputs) matrix. A large array keeps its dtype."""
        is_sparse = hasattr(X, "tocsr")
        if is_sparse and self._embedding:
            raise TypeError(f"{name} is sparse, but a network with an embedding needs dense rows")
        inputs = (as_finite_csr if is_sparse else as_finite_table)(X, name, self.dtype)
        return self._reshape_inputs(inputs, name)

    def _reshape_inputs(self, inputs: Array | Sparse, name: str) -> Array | Sparse:
        shape, width = inputs.shape, self.input_count
        if shape[:1] == (0,):
            raise ValueError(f"{name} has no rows")
        if inputs.ndim == 1 and isinstance(inputs, np.ndarray):
            inputs = inputs[:, np.newaxis] if width == 1 else inputs[np.newaxis]
        if inputs.ndim != 2 or inputs.shape[1] != width:
            raise ValueError(
                f"{name} has shape {shape}, but a network with {width} inputs needs (rows, {width})"
            )
        return inputs

    def validate_data(
        self, X: ArrayLike, y: ArrayLike, loss: str | losses.Loss | None, suffix: str = ""
    ) -> TrainingData:
        """Return the validated data and loss. Error messages add ``suffix`` to X and y."""
        resolved_loss = losses.resolve_for_output(loss, self.activations[-1])
        inputs = self._validate_inputs(X, f"X{suffix}")
        targets = resolved_loss.validate_targets(y, self.sizes[-1], self.dtype, f"y{suffix}")
        if len(targets) != inputs.shape[0]:
            raise ValueError(
                f"X{suffix} has {inputs.shape[0]} rows, but y{suffix} has {len(targets)}"
            )
        return TrainingData(inputs, targets, resolved_loss)

    def _get_cached_predictor[T](self, key: object, build: Callable[[], T]) -> T:
        """Return the result of ``build``, cached until a weight or bias array is replaced."""
        cached: tuple[IdentitySnapshot, T] | None = self._predictors.get(key)
        if not (cached and cached[0].is_current()):
            snapshot = IdentitySnapshot([self._weights, self._biases])
            cached = self._predictors[key] = snapshot, build()
        return cached[1]

    def _build_layer_predictors(self) -> list[list[Predictor]]:
        """Build (pre-activation, output) predictors per layer, which let overflows through."""
        pairs = (
            (layer._replace(activation=activations.linear), layer) for layer in self.get_layers()
        )
        return [[Predictor([[layer]], check_finite=False) for layer in pair] for pair in pairs]

    def _predict(self, X: Any, include_output_activation: bool, threads: int | None) -> Array:
        if threads is not None and not (type(threads) is int and threads > 0):
            threads = validate_integer(threads, "threads")
        cached = self._predictors.get(include_output_activation)
        if cached and cached[0].is_current():
            outputs: Array | None = cached[1].run_prepared(X, threads)
            if outputs is not None:
                return outputs
        return self._validate_and_predict(X, include_output_activation, threads)

    def _validate_and_predict(
        self, X: Any, include_output_activation: bool, threads: int | None
    ) -> Array:
        predictor = self._get_cached_predictor(
            include_output_activation,
            lambda: Predictor([self.get_layers(include_output_activation)]),
        )
        if type(X) is not np.ndarray or X.dtype.kind != "f":
            if isinstance(X, RowSubset):
                return predictor(self._reshape_inputs(X, "X"), threads)
            if hasattr(X, "tocsr"):
                return predictor(self._validate_inputs(X), threads)
            X = as_numeric_array(X, "X")
        try:
            if X.ndim == 2 and X.shape[1] == predictor.input_count and len(X):
                return predictor(X, threads)
            outputs = predictor(self._reshape_inputs(X, "X"), threads)
            return outputs[0] if predictor.input_count > 1 else outputs
        except NotFiniteError as error:
            nonfinite_error = error
        require_finite(X, "X", self.dtype)  # Reports the index of the value.
        raise nonfinite_error

    def __repr__(self) -> str:
        layers = (
            f"{size} {activation!r}"
            for size, activation in zip(self.sizes[1:], self.activations, strict=True)
        )
        description = " -> ".join([f"{self.sizes[0]} inputs", *layers])
        if self.normalizations:
            description += f"; {self.normalization} normalization"
        return f"Network({description}; {self.parameter_count:,} {self.dtype} parameters)"

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_predictors": {}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Validate the embedding, because a plain copy of its table loses the padding."""
        vars(self).update(state)
        self._embedding = self._embedding and self._embedding.validate(self.sizes[0], self.dtype)


def _validate_sizes(sizes: Sequence[int]) -> tuple[int, ...]:
    if (
        isinstance(sizes, str | Set | Mapping)
        or not isinstance(sizes, Iterable)
        or len(sizes := [*sizes]) < 2
    ):
        raise ValueError(
            f"sizes must list the widths of the input, any hidden layers and the output, such as"
            f" [4, 16, 3], not {sizes!r}"
        )
    return tuple(validate_integer(size, f"sizes[{index}]") for index, size in enumerate(sizes))


def _resolve_hidden_activations(
    activation: str | Activation | Sequence[str | Activation], layer_count: int
) -> list[Activation]:
    if isinstance(activation, str) or not isinstance(activation, Sequence):
        return [activations.get(activation)] * layer_count
    if len(activation) != layer_count:
        raise ValueError(
            f"activation lists {len(activation)} activations for {layer_count} hidden layers;"
            " pass the output layer's as output="
        )
    return [activations.get(name) for name in activation]


def _validate_dtype(dtype: DTypeLike) -> np.dtype[Any]:
    for name, scalar_type in (("float32", np.float32), ("float64", np.float64)):
        if dtype in (name, scalar_type) or (dtype is float and name == "float64"):
            return np.dtype(scalar_type)
    raise ValueError(f"dtype must be 'float32' or 'float64', not {dtype!r}")
