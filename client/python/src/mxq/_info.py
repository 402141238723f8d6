"""What a server says of itself."""

from dataclasses import dataclass

from mxq._connection import CONNECT_SECONDS, QUANTIZATION, Connection
from mxq._errors import DeadlineExceededError, UnavailableError
from mxq._scope import Scope
from mxq.v1 import quantization_service_pb2 as api


@dataclass(frozen=True, kw_only=True)
class DeviceInfo:
    """A CPU or a GPU of a server.

    Attributes:
        name: Such as "cpu" or "cuda:0".
        description: For people.
        memory_bytes: All of the device's memory.
        staging_limit_bytes: What calls in flight may occupy.
        resident_limit_bytes: What resident tensors may occupy.
        warning: For people: why it is slower than it could be. Mostly empty.
    """

    name: str
    description: str
    memory_bytes: int
    staging_limit_bytes: int
    resident_limit_bytes: int
    warning: str


@dataclass(frozen=True, kw_only=True)
class ServerInfo:
    """One server, as `mxq info` describes it. `instance` is new with each start."""

    address: str
    version: str
    instance: str
    devices: tuple[DeviceInfo, ...]
    features: tuple[str, ...]
    limits: dict[str, int]


def ask_info(connection: Connection, scope: Scope) -> ServerInfo:
    try:
        with scope.inner(CONNECT_SECONDS) as patience:
            info = connection.ask(
                QUANTIZATION + "GetServerInfo", b"", api.GetServerInfoResponse.FromString, patience
            )
    except DeadlineExceededError:
        scope.check()
        raise UnavailableError("it does not answer", server=connection.server) from None
    except UnavailableError as error:
        if "Socket closed" not in error.message and "reset by peer" not in error.message:
            raise
        hint = "does it want TLS, or a client's certificate?"
        raise UnavailableError(f"{error.message} ({hint})", server=error.server) from None

    return ServerInfo(
        address=connection.server,
        version=info.version,
        instance=info.instance,
        devices=tuple(
            DeviceInfo(**{name: getattr(device, name) for name in DeviceInfo.__annotations__})
            for device in info.devices
        ),
        features=tuple(info.features),
        limits={name: getattr(info.limits, name) for name in api.Limits.DESCRIPTOR.fields_by_name},
    )
