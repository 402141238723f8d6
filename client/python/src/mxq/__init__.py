"""Tensors, models and checkpoints to MXFP8 and back.

`quantize`, `dequantize` and `matmul` work where their tensors are, and `grouped_linear` and
`grouped_mlp` train with them. `convert`, `compress`, `decompress` and `inspect` work on files, and
`save`, `load`, `Checkpoints` and `dcp` on a training state. `calibrate` and `evaluate` run a model,
to make its conversion better and to judge it. `Client` and `AsyncClient` do the work on tensors
through mxq-server, which `local_server` starts.
"""

import importlib as _importlib

from mxq import _frameworks, _native
from mxq._accuracy import calibrate, evaluate
from mxq._async_client import AsyncClient
from mxq._checkpoint.loading import load
from mxq._checkpoint.saving import SaveReport, save
from mxq._checkpoint.series import Checkpoints
from mxq._client import Client
from mxq._commands import compress, convert, decompress, inspect
from mxq._errors import (
    CancelledError,
    CheckpointError,
    DeadlineExceededError,
    Error,
    FailedPreconditionError,
    InternalError,
    InvalidArgumentError,
    NotFoundError,
    ResourceExhaustedError,
    UnauthenticatedError,
    UnavailableError,
    UnsupportedTensorError,
)
from mxq._functions import dequantize, matmul, quantize
from mxq._groups import DeviceGroups
from mxq._info import DeviceInfo, ServerInfo
from mxq._layers import grouped_linear, grouped_mlp
from mxq._local_server import LocalServer, local_server
from mxq._quantized import QuantizedTensor
from mxq._resident import ResidentTensor
from mxq._statistics import DirectionStatistics

__version__ = _native.VERSION

__all__ = [
    "AsyncClient",
    "CancelledError",
    "CheckpointError",
    "Checkpoints",
    "Client",
    "DeadlineExceededError",
    "DeviceGroups",
    "DeviceInfo",
    "DirectionStatistics",
    "Error",
    "FailedPreconditionError",
    "InternalError",
    "InvalidArgumentError",
    "LocalServer",
    "NotFoundError",
    "QuantizedTensor",
    "ResidentTensor",
    "ResourceExhaustedError",
    "SaveReport",
    "ServerInfo",
    "UnauthenticatedError",
    "UnavailableError",
    "UnsupportedTensorError",
    "calibrate",
    "compress",
    "convert",
    "decompress",
    "dequantize",
    "evaluate",
    "grouped_linear",
    "grouped_mlp",
    "inspect",
    "load",
    "local_server",
    "matmul",
    "quantize",
    "save",
]

# Pickles and tracebacks name this module, so that the private ones are free to move.
for _name in __all__:
    globals()[_name].__module__ = __name__

_frameworks.follow_torch()


def __getattr__(name: str) -> object:
    if name == "dcp":  # It imports PyTorch.
        return _importlib.import_module("mxq.dcp")
    raise AttributeError(f"module 'mxq' has no attribute {name!r}")
