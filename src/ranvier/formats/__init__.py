"""Read and write model files. scikit-learn is imported only for models that need it."""

from ranvier.formats.container import VERSION, ModelFileError
from ranvier.formats.saving import (
    Checkpoint,
    ModelFileContents,
    load,
    load_checkpoint,
    read,
    save,
    save_checkpoint,
)

__all__ = [
    "VERSION",
    "Checkpoint",
    "ModelFileContents",
    "ModelFileError",
    "load",
    "load_checkpoint",
    "read",
    "save",
    "save_checkpoint",
]
