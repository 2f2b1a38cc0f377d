"""Compact codes for images and rows, from nonparametrically guided autoencoders."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from npga.errors import (
    FingerprintError,
    InputError,
    LimitError,
    ModelError,
    NotFoundError,
    NpgaError,
    OverloadedError,
    SetupError,
    TrainingError,
    UnauthorizedError,
    UnavailableError,
)

if TYPE_CHECKING:
    from npga.client import AsyncClient, Client
    from npga.runtime.model import Model, load

__version__ = "0.1.0"
__all__ = [
    "AsyncClient",
    "Client",
    "FingerprintError",
    "InputError",
    "LimitError",
    "Model",
    "ModelError",
    "NotFoundError",
    "NpgaError",
    "OverloadedError",
    "SetupError",
    "TrainingError",
    "UnauthorizedError",
    "UnavailableError",
    "load",
]

_HOMES = {
    "AsyncClient": "client",
    "Client": "client",
    "Model": "runtime.model",
    "load": "runtime.model",
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that a client needs no onnxruntime and --help needs nothing."""
    if name not in _HOMES:
        raise AttributeError(f"module 'npga' has no attribute {name!r}")
    return getattr(import_module(f"npga.{_HOMES[name]}"), name)
