"""Checks for the libraries that an installation may lack: those of the extras, and the training frameworks."""

import importlib.util
from typing import Any

from shardsmith.options.errors import DataError, UsageError

_LIBRARIES = {  # by extra: the module, and the package that has it
    "dask": ("distributed", "distributed"),
    "excel": ("python_calamine", "python-calamine"),
    "hdf5": ("h5py", "h5py"),
    "tokenizers": ("tokenizers", "tokenizers"),
    "video": ("av", "av"),
}

_FRAMEWORKS = {"keras": "Keras", "tensorflow": "TensorFlow", "torch": "PyTorch"}  # by module and package


class MissingFramework(UsageError, ImportError):
    """A call needs a training framework that is not installed."""


class MissingExtra(UsageError, DataError):
    """An option or an input needs a library that is not installed."""


def require(extra: str, subject: str) -> None:
    """Raises unless an extra is installed. `subject` is what needs it, as the start of a sentence."""
    module, package = _LIBRARIES[extra]
    if importlib.util.find_spec(module) is None:
        raise MissingExtra(
            f'{subject} needs the {extra} extra. Run pip install ".[{extra}]" in Shardsmith\'s folder, or '
            f"pip install {package}."
        )


def require_framework(module: str, subject: str) -> None:
    """Raises unless a training framework is installed. `subject` is what needs it, as the start of a sentence."""
    if importlib.util.find_spec(module) is None:
        backend = " tensorflow, or install keras with jax or torch and set KERAS_BACKEND" if module == "keras" else ""
        raise MissingFramework(
            f"{subject} needs {_FRAMEWORKS[module]}, which is not installed. Run pip install {module}{backend}."
        )


def library(extra: str, subject: str) -> Any:
    """Returns the module of an extra, or raises as `require` does."""
    require(extra, subject)
    return importlib.import_module(_LIBRARIES[extra][0])
