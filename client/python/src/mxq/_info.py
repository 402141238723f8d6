"""What a server says of itself."""

from dataclasses import dataclass
from typing import Any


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


def from_native(server: dict[str, Any]) -> ServerInfo:
    devices = tuple(DeviceInfo(**device) for device in server["devices"])
    frozen: dict[str, Any] = {"devices": devices, "features": tuple(server["features"])}
    return ServerInfo(**server | frozen)
