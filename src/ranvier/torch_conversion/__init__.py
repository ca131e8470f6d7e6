"""Convert between a network's layers and a ``torch.nn.Sequential`` in evaluation mode.

PyTorch is optional, and is imported on first use.
"""

from ranvier.torch_conversion.reading import read_sequential
from ranvier.torch_conversion.writing import create_sequential

__all__ = ["create_sequential", "read_sequential"]
