"""Resident tensors that last for one call."""

import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Self, TypeVar

from mxq import _tensor_service
from mxq._connection import CONNECT_SECONDS
from mxq._errors import Error
from mxq._fleet import Fleet, Lane
from mxq._methods import MATMUL
from mxq._scope import Crew, Scope
from mxq._tensors import Source
from mxq.v1 import quantization_service_pb2 as api
from mxq.v1.tensor_service_pb2 import TensorInfo

R = TypeVar("R")

# For a name, and then for deleting. A server that hangs must not hold a call past its end for long.
_WAIT_SECONDS = 2


class Scratch:
    """Makes tensors on one lane, and deletes them however its `with` block ends."""

    def __init__(self, fleet: Fleet, lane: Lane, scope: Scope) -> None:
        self.lane = lane
        self._fleet = fleet
        self._scope = scope
        self._names: list[str] = []
        self._hold = ExitStack()

    def __enter__(self) -> Self:
        self._hold.enter_context(self._fleet.held_open())
        return self

    def __exit__(self, *exception: object) -> None:
        if not self._names:
            self._hold.close()
            return
        deleting = threading.Thread(target=self._delete, name="mxq", daemon=False)
        deleting.start()
        deleting.join(_WAIT_SECONDS)

    def upload(self, source: Source, device: str | None) -> TensorInfo:
        def call(sending: Scope, listening: Scope) -> TensorInfo:
            tensor = _tensor_service.write(
                self.lane.connection, source, device, None, sending, listening
            )
            self._names.append(tensor.name)
            return tensor

        return self._hear_out(call)

    def multiply(self, request: bytes) -> api.MatmulResponse:
        """For a request with keep_resident."""

        def call(sending: Scope, listening: Scope) -> api.MatmulResponse:
            connection = self.lane.connection
            response = connection.ask(MATMUL, request, api.MatmulResponse.FromString, listening)
            self._names.append(response.product.tensor)
            return response

        return self._hear_out(call)

    def spare(self, name: str) -> None:
        self._names.remove(name)

    def _hear_out(self, call: Callable[[Scope, Scope], R]) -> R:
        """To hang up while the server answers would lose the name of a tensor that exists."""
        self._scope.check()
        # On a thread, which no KeyboardInterrupt reaches.
        with Crew(self._scope) as crew:

            def listen() -> R:
                with crew.scope.lingering(_WAIT_SECONDS) as listening:
                    return call(crew.scope, listening)

            result = crew.start(listen)
            crew.finish()
        return result.result()

    def _delete(self) -> None:
        # Not under the call's scope, nor the client's: either may be what has ended the block.
        with self._hold, Scope().inner(CONNECT_SECONDS) as scope:
            for name in self._names:
                with suppress(Error):  # What cannot be reached expires by itself.
                    _tensor_service.delete(self.lane.connection, name, scope)
