"""NumPy and PyTorch tensors to MXFP8 and back, through mxq-server.

`Client` and `AsyncClient` quantize, dequantize, multiply and save checkpoints. `load` reads those
with no server, and `local_server` starts one.
"""

from mxq._async_client import AsyncClient
from mxq._checkpoint.loading import load
from mxq._checkpoint.saving import SaveReport
from mxq._client import Client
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
from mxq._info import DeviceInfo, ServerInfo
from mxq._local_server import LocalServer, local_server
from mxq._quantized import QuantizedTensor
from mxq._resident import ResidentTensor
from mxq._statistics import DirectionStatistics

__version__ = "0.1.0"

__all__ = [
    "AsyncClient",
    "CancelledError",
    "CheckpointError",
    "Client",
    "DeadlineExceededError",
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
    "load",
    "local_server",
]

# Pickles and tracebacks name this module, so that the private ones are free to move.
for _name in __all__:
    globals()[_name].__module__ = __name__
