"""Export to ONNX."""

import importlib
import os
from typing import TYPE_CHECKING, Any, NamedTuple

from ranvier.adapters import get_adapter
from ranvier.files import open_atomic, validate_output_path
from ranvier.typing import FilePath

if TYPE_CHECKING:
    from ranvier.onnx_export.graph import Shape, Tensor


class OnnxExportResult(NamedTuple):
    """The exported graph's signature, and the result of its verification in ONNX Runtime."""

    inputs: dict[str, str]
    """Each input's type and shape, such as ``"float64[rows]"``."""
    outputs: dict[str, str]
    rows: int
    """The number of verification rows on which the graph matches the model."""
    difference: float
    """The maximum difference on those rows, relative to the output's scale."""


def to_onnx(model: Any, path: FilePath) -> OnnxExportResult:
    """Write ``model``, which is any that `save` accepts, to ``path`` as one ONNX graph.

    The graph includes the preprocessing, and is verified in ONNX Runtime on synthetic rows. If it
    does not match the model, a ValueError is raised and nothing is written.
    """
    adapter = get_adapter(model).to_local()
    model_type = adapter.get_type_name()
    validate_output_path(path)
    _import_extra()
    from ranvier.onnx_export.models import build_verified_graph

    content, graph, row_count, difference = build_verified_graph(adapter, model_type)
    with open_atomic(path) as file:
        file.write(content)
    inputs, outputs = map(_format_signature, (graph.inputs, graph.outputs))
    return OnnxExportResult(inputs, outputs, row_count, difference)


def _format_signature(values: dict[str, tuple[Tensor, Shape]]) -> dict[str, str]:
    return {
        name: f"{'string' if x.dtype == object else x.dtype}[{', '.join(map(str, shape))}]"
        for name, (x, shape) in values.items()
    }


def _import_extra() -> None:
    # ONNX Runtime sends telemetry unless this is set before it is imported.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    for name in ("onnx", "onnxruntime"):
        try:
            importlib.import_module(name)
        except ModuleNotFoundError as error:
            raise ImportError(
                f"Export to ONNX needs {error.name}, which is not installed. Install Ranvier's"
                " onnx extra, or run: pip install onnx onnxruntime"
            ) from None
