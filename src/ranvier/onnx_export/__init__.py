"""Export to ONNX. onnx and ONNX Runtime are imported only here, when `to_onnx` is called."""

from ranvier.onnx_export.api import OnnxExportResult, to_onnx

__all__ = ["OnnxExportResult", "to_onnx"]
