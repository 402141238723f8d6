"""One attempt at one share: a unary call if it is small, and otherwise a stream."""

import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial

from mxq import _memory, _payloads
from mxq._connection import MESSAGE_BYTES, Connection
from mxq._enums import PART_NAMES
from mxq._methods import Method, input_field, is_unary, number_of, stream_method, unary_method
from mxq._plan import Plan
from mxq._scope import Scope
from mxq._shares import Share
from mxq._tensors import Bytes
from mxq.v1 import quantization_service_pb2 as api
from mxq.v1 import spec_pb2


@dataclass(frozen=True)
class Work:
    """A plan, with a way to read a range of each input and to write at an offset of each output."""

    plan: Plan
    readers: Mapping[str, Callable[[int, int], Bytes]]
    writers: Mapping[str, Callable[[int, memoryview], None]]
    # Each may overwrite a range of its output, to make the writes that follow faster.
    preparers: Mapping[str, Callable[[int, int], None]] = field(default_factory=dict)


def run_share(
    connection: Connection, work: Work, share: Share, scope: Scope
) -> spec_pb2.Statistics:
    plan, call = share.plan, _ShareCall(connection, work, share)
    if is_unary(plan):
        call.run_unary(unary_method(plan), scope)
    else:
        call.run_stream(stream_method(plan), scope)
    return call.finish()


class _Window:
    """Holds the sender back: bytes that the server has no room for would only fill buffers."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._limit = 0  # In the first input. Nothing is sent until the call has been admitted.
        self._closed = False

    def widen(self, by: int) -> None:
        with self._changed:
            self._limit += by
            self._changed.notify()

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify()

    def admits(self, offset: int) -> bool:
        """Waits until it does, or until the call has ended."""
        with self._changed:
            self._changed.wait_for(lambda: self._closed or offset < self._limit)
            return not self._closed


class _ShareCall:
    def __init__(self, connection: Connection, work: Work, share: Share) -> None:
        self._connection = connection
        self._work = work
        self._offsets = share.offsets
        self._plan = share.plan
        self._received = dict.fromkeys(share.plan.outputs, 0)
        self._statistics = None if share.plan.recipe else spec_pb2.Statistics()

    def run_unary(self, method: Method, scope: Scope) -> None:
        request = [method.request(spec=self._plan.spec()).SerializeToString()]
        for part in self._plan.inputs:
            content = self._read(part, 0, self._plan.sizes[part])
            operand = _payloads.field(api.Operand.CONTENT_FIELD_NUMBER, content)
            request += _payloads.field(number_of(method.request, input_field(part)), operand)
        take = partial(self._take_reply, method)
        self._connection.ask(method.path, _memory.join(request), take, scope)

    def run_stream(self, method: Method, scope: Scope) -> None:
        window = _Window()
        requests = self._requests(method, window)
        with self._connection.stream(method.path, requests, scope, window.close) as responses:
            for response in responses:
                self._take_response(method, response, window)

    def finish(self) -> spec_pb2.Statistics:
        for part, received in self._received.items():
            if received != (size := self._plan.sizes[part]):
                raise self._connection.bad_reply(f"it has {received} of the {size} bytes of {part}")
        if self._statistics is None:
            raise self._connection.bad_reply("it has no statistics")
        return self._statistics

    def _requests(self, method: Method, window: _Window) -> Iterator[bytes]:
        yield method.request(spec=self._plan.spec()).SerializeToString()
        paced = self._plan.inputs
        if self._plan.recipe is None:
            # A share's scales are never more than the server takes ahead of their data.
            paced, scales = paced[:1], paced[1:]
            for start in range(0, self._plan.sizes[scales[0]], MESSAGE_BYTES):
                if not window.admits(0):
                    return
                yield self._request(method, scales, start)
        for start in range(0, self._plan.sizes[paced[0]], MESSAGE_BYTES):
            if not window.admits(start):
                return
            yield self._request(method, paced, start)

    def _request(self, method: Method, parts: tuple[str, ...], start: int) -> bytes:
        pieces: _payloads.Pieces = []
        for part in parts:
            content = self._read(part, start, min(start + MESSAGE_BYTES, self._plan.sizes[part]))
            pieces += _payloads.field(number_of(method.request, input_field(part)), content)
        return _memory.join(pieces)

    def _take_reply(self, method: Method, message: bytes) -> None:
        fields = _payloads.parse(message)
        # With no groups at all, the server still gives the sums of one.
        for part in filter(self._plan.sizes.get, self._plan.outputs):
            parsed = _payloads.parse(fields.get(number_of(method.response, part), b""))
            self._deliver(part, 0, parsed.get(api.Operand.CONTENT_FIELD_NUMBER, b""))
        if (statistics := fields.get(api.QuantizeResponse.STATISTICS_FIELD_NUMBER)) is not None:
            self._statistics = spec_pb2.Statistics.FromString(bytes(statistics))

    def _take_response(self, method: Method, message: bytes, window: _Window) -> None:
        plan = self._plan
        first_input, first_output = plan.inputs[0], plan.outputs[0]
        if (chunk := _payloads.parse(message).get(number_of(method.response, "chunk"))) is None:
            response = method.response.FromString(message)
            if response.HasField("header"):
                window.widen(response.header.window_bytes or plan.total_bytes)
            elif response.WhichOneof("message") == "statistics":
                self._statistics = response.statistics
            return

        fields = _payloads.parse(chunk)
        part = PART_NAMES.get(fields.get(api.Chunk.PART_FIELD_NUMBER, 0), "an unknown part")
        offset = fields.get(api.Chunk.OFFSET_FIELD_NUMBER, 0)
        content = fields.get(api.Chunk.CONTENT_FIELD_NUMBER, b"")
        if part == first_output:
            values = len(content) // plan.dtype_of(first_output).width
            window.widen(values * plan.dtype_of(first_input).width)
        self._deliver(part, offset, content)

    def _read(self, part: str, start: int, stop: int) -> Bytes:
        return self._work.readers[part](self._offsets[part] + start, self._offsets[part] + stop)

    def _deliver(self, part: str, offset: int, content: memoryview) -> None:
        if offset != self._received.get(part) or offset + len(content) > self._plan.sizes[part]:
            raise self._connection.bad_reply(
                f"{len(content)} bytes of {part} at offset {offset} were not expected"
            )
        self._work.writers[part](self._offsets[part] + offset, content)
        self._received[part] += len(content)
