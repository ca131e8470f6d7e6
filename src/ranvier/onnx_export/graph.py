"""Build an ONNX graph by tracing NumPy operations on its tensors."""

import copy
import itertools
import json
from collections import ChainMap
from collections.abc import Callable, Hashable, Mapping, Sequence
from importlib.metadata import version
from typing import Any

import numpy as np
import onnx
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import ArrayLike, DTypeLike
from onnx import helper, numpy_helper

from ranvier.activations.dual import Dual
from ranvier.onnx_export import operators

_BATCH_DIMENSION = "rows"
_DOMAINS = {"LabelEncoder": "ai.onnx.ml", "Tokenizer": "com.microsoft"}
_OPSETS = {"": 20, "ai.onnx.ml": 4, "com.microsoft": 1}
"""The earliest opsets with StringSplit, StringConcat and a LabelEncoder for float64 keys."""
_MAX_BYTES = 2**31 - 2**20
"""A protocol buffer is limited to 2 GiB."""
_MAX_SHARED_CONSTANT_SIZE = 1 << 14

Shape = Sequence[int | str | None]


class Tensor(NDArrayOperatorsMixin):
    """A value in a graph, on which NumPy's operators and functions add nodes.

    As in a custom activation, booleans and numbers convert to each other implicitly.
    """

    def __init__(self, graph: Graph, name: str, dtype: DTypeLike) -> None:
        self.graph, self.name, self.dtype = graph, name, np.dtype(dtype)
        self.number_type = self.dtype
        """For a boolean tensor, the dtype of the numbers that were compared."""

    def apply_operator(self, operator: str, *others: Any, **options: Any) -> Tensor:
        return self.graph.add_node(operator, self, *others, **options)

    def astype(self, dtype: DTypeLike) -> Tensor:
        if self.dtype == dtype:
            return self
        element_type = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        return self.apply_operator("Cast", dtype=dtype, to=element_type)

    def reshape(self, *shape: int) -> Tensor:
        return self.apply_operator("Reshape", np.array(shape, np.int64))

    def expand_like(self, other: Tensor) -> Tensor:
        return self.apply_operator("Expand", other.apply_operator("Shape", dtype=np.int64))

    def take(self, indices: Any, axis: int = 0) -> Tensor:
        return self.apply_operator("Gather", indices, axis=axis)

    def coerce(self, operand: Any) -> Tensor:
        """Convert ``operand``, a constant or a tensor, to this tensor's ``number_type``."""
        if isinstance(operand, Tensor):
            return operand.astype(self.number_type)
        return self.graph.add_constant(operand, self.number_type)

    def select(self, *choices: Any) -> Tensor:
        """Return ``np.where(self, *choices)``."""
        template = next((choice for choice in choices if isinstance(choice, Tensor)), self)
        if_true, if_false = map(template.coerce, choices)
        return self.apply_operator("Where", if_true, if_false, dtype=if_true.dtype)

    def is_nan(self) -> Tensor:
        return self._emit_predicate("IsNaN", self)

    def activate(self, activation: Any, **parameters: float) -> Any:
        """Apply ``activation``. A call such as ``gelu(x)`` in a custom activation ends up here."""
        floats = {name: float(value) for name, value in parameters.items()}
        return operators.emit_activation(copy.copy(self.coerce(self)), activation.using(**floats))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        name = ufunc.__name__
        if name in operators.LOGICAL_OPS:
            result = self._emit_predicate(operators.LOGICAL_OPS[name], *map(self._to_bool, inputs))
        elif name in operators.COMPARISON_OPS:
            result = self._emit_predicate(operators.COMPARISON_OPS[name], *map(self.coerce, inputs))
        elif name in operators.ARITHMETIC_OPS:
            result = self.graph.add_node(operators.ARITHMETIC_OPS[name], *map(self.coerce, inputs))
        else:
            result = operators.COMPOSITE_OPS[name](*map(self.coerce, inputs))
        for out in options.get("out", ()):  # In-place operators, such as x += 1.
            vars(out).update(vars(result))
        return result

    def __array_function__(
        self, function: Callable[..., Any], types: Any, arguments: Any, options: Any
    ) -> Any:
        if function is np.clip:
            return Dual._clip(*arguments, **options)
        if function is not np.where:
            return NotImplemented
        condition, *choices = arguments
        if not isinstance(condition, Tensor):
            return self.coerce(choices[0] if condition else choices[1]) * 1  # A new tensor.
        return self._to_bool(condition).select(*choices)

    def _to_bool(self, operand: Any) -> Tensor:
        if not isinstance(operand, Tensor):
            return self.graph.add_constant(operand, bool)
        result: Tensor = operand if operand.dtype == bool else operand != 0
        return result

    def _emit_predicate(self, operator: str, *operands: Tensor) -> Tensor:
        result = self.graph.add_node(operator, *operands, dtype=bool)
        result.number_type = self.number_type
        return result


class Graph:
    """A graph builder. It deduplicates constants and nodes, so ensemble members share them."""

    def __init__(self) -> None:
        self.inputs: dict[str, tuple[Tensor, Shape]] = {}
        self.outputs: dict[str, tuple[Tensor, Shape]] = {}
        self._nodes: list[onnx.NodeProto] = []
        self._initializers: list[onnx.TensorProto] = []
        self._constants: dict[Hashable, str] = {}
        self._node_cache: ChainMap[Hashable, list[str]] = ChainMap()
        self._name_counter, self._byte_count = itertools.count(), 0
        self._used_domains = {""}

    def add_input(self, name: str, dtype: DTypeLike, *shape: int) -> Tensor:
        """Add an input of shape (rows, *shape). Add all inputs first, to reserve their names."""
        name = self._make_unique(name)
        self.inputs[name] = Tensor(self, name, dtype), (_BATCH_DIMENSION, *shape)
        return self.inputs[name][0]

    def add_output(self, name: str, tensor: Tensor, *shape: int) -> None:
        name = self._make_unique(name)
        self._nodes.append(helper.make_node("Identity", [tensor.name], [name]))
        self.outputs[name] = Tensor(self, name, tensor.dtype), (_BATCH_DIMENSION, *shape)

    def add_constant(self, value: ArrayLike, dtype: DTypeLike | None = None) -> Tensor:
        with np.errstate(over="ignore"):
            array = np.asarray(value, dtype)
        array = array.astype(object) if array.dtype.kind == "U" else array
        is_shared = array.size <= _MAX_SHARED_CONSTANT_SIZE
        content = repr(array.tolist()) if array.dtype == object else is_shared and array.tobytes()
        key = (array.dtype, array.shape, content) if is_shared else object()
        if key not in self._constants:
            self._count_bytes(array.nbytes)
            name = self._constants[key] = self._generate_name()
            self._initializers.append(numpy_helper.from_array(array, name))
        return Tensor(self, self._constants[key], array.dtype)

    def add_node(
        self, operator: str, *operands: Any, dtype: DTypeLike | None = None, **options: Any
    ) -> Tensor:
        """Add a node with one output, whose ``dtype`` defaults to the first operand's."""
        dtypes = [dtype or operands[0].dtype]
        return self.add_multi_output_node(operator, operands, dtypes, **options)[0]

    def add_multi_output_node(
        self, operator: str, operands: Sequence[Any], dtypes: Sequence[DTypeLike], **options: Any
    ) -> list[Tensor]:
        """Add a node with one output per dtype. A non-tensor operand becomes a constant."""
        names = [(x if isinstance(x, Tensor) else self.add_constant(x)).name for x in operands]
        is_hashable = all(isinstance(value, int | float | str) for value in options.values())
        key = (operator, *names, *options.items()) if is_hashable else object()
        if key not in self._node_cache:
            results = self._node_cache[key] = [self._generate_name() for _ in dtypes]
            if domain := _DOMAINS.get(operator):
                self._used_domains.add(domain)
            self._nodes.append(helper.make_node(operator, names, results, domain=domain, **options))
        return [Tensor(self, *pair) for pair in zip(self._node_cache[key], dtypes, strict=True)]

    def emit_lookup(self, texts: Tensor, table: Mapping[str, float], default: float) -> Tensor:
        keys = [text.encode(errors="surrogatepass") for text in table]
        self._count_bytes(sum(map(len, keys)) + 8 * len(keys))
        options = {"keys_strings": keys, "values_floats": [*map(float, table.values())]}
        return self.add_node(
            "LabelEncoder", texts, dtype=np.float32, default_float=default, **options
        )

    def emit_if(self, condition: Tensor, vector: Tensor, branch: Callable[[], Tensor]) -> Tensor:
        """Return ``branch()`` if ``condition`` holds, else ``vector``. Only one branch runs."""
        then_branch = self._build_subgraph([], lambda: [(branch(), 1)])
        else_branch = self._build_subgraph([], lambda: [(vector, 1)])
        return self.add_node(
            "If", condition, dtype=vector.dtype, then_branch=then_branch, else_branch=else_branch
        )

    def emit_loop(
        self, count: Tensor, vector: Tensor, step: Callable[[Tensor, Tensor], Tensor]
    ) -> Tensor:
        """Replace ``vector`` by ``step(index, vector)``, ``count`` times."""
        index, condition, carried = (
            Tensor(self, self._generate_name(), dtype) for dtype in (np.int64, bool, vector.dtype)
        )
        inputs = [(index, 0), (condition, 0), (carried, 1)]
        body = self._build_subgraph(inputs, lambda: [(condition, 0), (step(index, carried), 1)])
        return self.add_node("Loop", count, True, vector, dtype=vector.dtype, body=body)

    def emit_map(
        self, vector: Tensor, function: Callable[[Tensor], Tensor], dtype: DTypeLike
    ) -> Tensor:
        """Stack the vectors that ``function`` returns for each one-element slice of ``vector``."""
        index, condition = (Tensor(self, self._generate_name(), x) for x in (np.int64, bool))
        body = self._build_subgraph(
            [(index, 0), (condition, 0)],
            lambda: [(condition, 0), (function(vector.take(index.reshape(1))), 1)],
        )
        count = vector.apply_operator("Size", dtype=np.int64)
        return self.add_node("Loop", count, True, dtype=dtype, body=body)

    def serialize(self, name: str, metadata: Mapping[str, Any]) -> bytes:
        inputs = [_make_value_info(*pair) for pair in self.inputs.values()]
        outputs = [_make_value_info(*pair) for pair in self.outputs.values()]
        opsets = [helper.make_opsetid(x, _OPSETS[x]) for x in sorted(self._used_domains)]
        model = helper.make_model(
            helper.make_graph(self._nodes, name, inputs, outputs, self._initializers),
            opset_imports=opsets,
            ir_version=helper.find_min_ir_version_for(opsets, ignore_unknown=True),
            producer_name="ranvier",
            producer_version=version("ranvier"),
        )
        helper.set_model_props(model, {key: json.dumps(item) for key, item in metadata.items()})
        content: bytes = model.SerializeToString()
        return content

    def _build_subgraph(
        self, inputs: list[tuple[Tensor, int]], body: Callable[[], list[tuple[Tensor, int]]]
    ) -> onnx.GraphProto:
        """``inputs`` and the result of ``body`` are lists of (tensor, rank)."""
        outer = self._nodes, self._node_cache
        self._nodes, self._node_cache = [], self._node_cache.new_child()
        # A subgraph's output must come from one of its own nodes.
        results = [(self.add_node("Identity", tensor), rank) for tensor, rank in body()]
        input_infos = [_make_value_info(tensor, [None] * rank) for tensor, rank in inputs]
        output_infos = [_make_value_info(tensor, [None] * rank) for tensor, rank in results]
        graph = helper.make_graph(self._nodes, self._generate_name(), input_infos, output_infos)
        self._nodes, self._node_cache = outer
        return graph

    def _generate_name(self) -> str:
        return self._make_unique(f"_{next(self._name_counter)}")

    def _make_unique(self, name: str) -> str:
        while name in self.inputs:
            name += "_"
        return name

    def _count_bytes(self, size: int) -> None:
        self._byte_count += size
        if self._byte_count > _MAX_BYTES:
            raise ValueError("The model exceeds the 2 GiB limit of an ONNX file.")


def _make_value_info(tensor: Tensor, shape: Shape) -> onnx.ValueInfoProto:
    element_type = helper.np_dtype_to_tensor_dtype(tensor.dtype)
    return helper.make_tensor_value_info(tensor.name, element_type, shape)
