"""The servers that a list of addresses stands for."""

import ipaddress
import os
import re
import socket
from collections.abc import Iterable
from dataclasses import dataclass

from mxq._errors import InvalidArgumentError

_HOST_PORT = re.compile(r"(?!unix:)(?:\[(?P<ipv6>[^]]+)\]|(?P<host>[^:/]+)):(?P<port>\d+)")


@dataclass(frozen=True)
class Endpoint:
    target: str
    direct: bool = False  # Never through a proxy.
    authority: str | None = None  # The name that TLS checks, if it is not the target's.


class Resolver:
    def __init__(self, server: str | Iterable[str] | None) -> None:
        if server is None and not (server := os.environ.get("MXQ_SERVER")):
            raise InvalidArgumentError(
                "name a server, as in Client('HOST:PORT'), or set MXQ_SERVER"
            )
        listed = server.split(",") if isinstance(server, str) else server
        self.addresses = [address.strip() for address in listed]
        if not self.addresses or "" in self.addresses:
            raise InvalidArgumentError(f"an address is missing in {server!r}; expected HOST:PORT")
        for address in self.addresses:
            is_url = address.startswith(("http://", "https://", "grpc://"))
            # gRPC would read only as far as a zero byte, and so call another address.
            if ":" not in address or is_url or "\0" in address:
                raise InvalidArgumentError(
                    f"the address is {address!r}; expected HOST:PORT or unix:PATH"
                )
        self._last_answers: dict[str, list[str]] = {}

    def resolve(self) -> list[Endpoint]:
        found = (endpoint for address in self.addresses for endpoint in self._expand(address))
        return list(dict.fromkeys(found))

    def _expand(self, address: str) -> list[Endpoint]:
        if not (parsed := _HOST_PORT.fullmatch(address)):
            return [Endpoint(address)]
        host = parsed["ipv6"] or parsed["host"]
        try:
            # gRPC would hand even loopback to $https_proxy, for which it means another machine.
            return [Endpoint(address, direct=ipaddress.ip_address(host).is_loopback)]
        except ValueError:
            if host == "localhost":
                return [Endpoint(address, direct=True)]
        # One family only, or a machine with both would count twice.
        hosts = _look_up(host, socket.AF_INET) or [
            f"[{ip}]" for ip in _look_up(host, socket.AF_INET6)
        ]
        hosts = self._last_answers[host] = hosts or self._last_answers.get(host, [])
        if len(hosts) < 2:
            return [Endpoint(address)]
        return [Endpoint(f"{ip}:{parsed['port']}", direct=True, authority=address) for ip in hosts]


def _look_up(host: str, family: socket.AddressFamily) -> list[str]:
    try:
        answers = socket.getaddrinfo(host, None, family, socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        return []
    return sorted({str(answer[4][0]) for answer in answers})
