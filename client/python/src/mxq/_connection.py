"""One TCP connection to a server. It carries messages as bytes, and raises mxq's exceptions."""

import copy
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Self, TypeVar

import grpc
from google.protobuf.message import DecodeError, Message

from mxq import _errors
from mxq._credentials import Credentials
from mxq._endpoints import Endpoint
from mxq._scope import Scope

R = TypeVar("R")

CONNECT_SECONDS = 10
MESSAGE_BYTES = 2 << 20  # Of each tensor, in a request on a stream.

QUANTIZATION = "/mxq.v1.QuantizationService/"

_OPTIONS = {
    "grpc.use_local_subchannel_pool": 1,  # Or channels share one connection.
    "grpc.enable_retries": 0,  # gRPC's own would keep every message that was sent.
    "grpc.max_receive_message_length": 16 << 20,  # A header grows with the groups.
    # A server that answers no ping is given up on after the sum of the first two.
    "grpc.keepalive_time_ms": 5_000,
    "grpc.keepalive_timeout_ms": 15_000,
    "grpc.http2.ping_timeout_ms": 15_000,
    "grpc.http2.max_pings_without_data": 0,
    "grpc.initial_reconnect_backoff_ms": 100,
    "grpc.max_reconnect_backoff_ms": 1_000,
    # Despite its name, this is how long one attempt to connect may take.
    "grpc.min_reconnect_backoff_ms": CONNECT_SECONDS * 1_000,
}

_ERRORS: dict[grpc.StatusCode, type[_errors.Error]] = {
    grpc.StatusCode.CANCELLED: _errors.CancelledError,
    grpc.StatusCode.DEADLINE_EXCEEDED: _errors.DeadlineExceededError,
    grpc.StatusCode.FAILED_PRECONDITION: _errors.FailedPreconditionError,
    grpc.StatusCode.INTERNAL: _errors.InternalError,
    grpc.StatusCode.INVALID_ARGUMENT: _errors.InvalidArgumentError,
    grpc.StatusCode.NOT_FOUND: _errors.NotFoundError,
    grpc.StatusCode.OUT_OF_RANGE: _errors.InvalidArgumentError,
    grpc.StatusCode.RESOURCE_EXHAUSTED: _errors.ResourceExhaustedError,
    grpc.StatusCode.UNAUTHENTICATED: _errors.UnauthenticatedError,
    grpc.StatusCode.UNAVAILABLE: _errors.UnavailableError,
    grpc.StatusCode.UNKNOWN: _errors.InternalError,
}

_LONGEST_TIMEOUT = 1e8  # gRPC's clock overflows on much more.
_CLOCK_SLACK = 0.02  # gRPC may see a deadline pass this much before we do.


class _Outbox(Iterator[bytes]):
    """A stream's requests, for grpcio's thread, which may outlive the call."""

    def __init__(self, requests: Iterable[bytes]) -> None:
        self.error: Exception | None = None
        self._requests = iter(requests)
        self._reading = threading.Lock()

    def __next__(self) -> bytes:
        with self._reading:
            try:
                return next(self._requests)
            except StopIteration:
                raise
            except Exception as error:
                # grpcio would log it and report UNKNOWN. The server refuses a short stream.
                self.error = error
                raise StopIteration from None

    def close(self) -> None:
        """After this, the caller's tensors are read no more, and their memory may go."""
        with self._reading:
            self._requests = iter(())


class Connection:
    def __init__(self, endpoint: Endpoint, credentials: Credentials) -> None:
        self.server = endpoint.target
        self._metadata = credentials.metadata
        options: list[tuple[str, int | str]] = list(_OPTIONS.items())
        if endpoint.direct:
            options.append(("grpc.enable_http_proxy", 0))
        if endpoint.authority:
            options.append(("grpc.default_authority", endpoint.authority))
        self._channel = (
            grpc.secure_channel(endpoint.target, credentials.tls, options)
            if credentials.tls
            else grpc.insecure_channel(endpoint.target, options)
        )

    def close(self) -> None:
        self._channel.close()

    def tagged(self, tag: str) -> Self:
        """The same connection, whose calls give `tag` to the tensors that they make."""
        twin = copy.copy(self)
        twin._metadata = (*self._metadata, ("mxq-tag", tag))
        return twin

    def ask(
        self, method: str, request: Message | bytes, parse: Callable[[bytes], R], scope: Scope
    ) -> R:
        encoded = request if isinstance(request, bytes) else request.SerializeToString()
        with self._call(self._channel.unary_unary(method).future, encoded, scope) as call:
            return parse(call.result())

    @contextmanager
    def stream(
        self,
        method: str,
        requests: Iterable[bytes],
        scope: Scope,
        release: Callable[[], None] = lambda: None,
    ) -> Iterator[Iterator[bytes]]:
        """Gives the responses, while another thread sends the requests.

        The block's end waits for that thread to leave `requests`. If it may be held there,
        `release` must let it go.
        """
        outbox = _Outbox(requests)
        try:
            with self._call(self._channel.stream_stream(method), outbox, scope) as call:
                yield call
        except _errors.Error:
            if outbox.error:
                raise outbox.error from None
            raise
        finally:
            release()
            outbox.close()

    def bad_reply(self, problem: str) -> _errors.Error:
        return _errors.Error(f"its reply is invalid: {problem}", server=self.server)

    @contextmanager
    def _call(self, start: Callable[..., Any], request: object, scope: Scope) -> Iterator[Any]:
        scope.check()
        timeout = scope.seconds_left if scope.seconds_left < _LONGEST_TIMEOUT else None
        try:
            call = start(request, timeout=timeout, metadata=self._metadata)
        except ValueError:
            scope.check()  # Another thread may have just closed the channel.
            raise
        try:
            with scope.on_cancel(call.cancel):
                yield call
        except (grpc.RpcError, grpc.FutureCancelledError):
            code, message = call.code(), call.details()
            if code == grpc.StatusCode.DEADLINE_EXCEEDED:
                scope.sleep(_CLOCK_SLACK)
            scope.check()
            kind = _ERRORS.get(code, _errors.Error)
            raise kind(message or code.name, server=self.server) from None
        except DecodeError as error:
            raise self.bad_reply(str(error)) from None
        finally:
            call.cancel()
