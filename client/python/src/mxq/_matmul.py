"""Runs a product on one server. What is too large for a message goes through resident tensors."""

from typing import Any

from mxq import _memory, _payloads, _resident, _tensor_service
from mxq._connection import Connection
from mxq._errors import InvalidArgumentError, NotFoundError, UnavailableError
from mxq._fleet import Fleet, Lane
from mxq._methods import MATMUL, MAX_UNARY_BYTES, fits_in_a_response, number_of
from mxq._product import Product
from mxq._resident import ResidentTensor
from mxq._scope import Scope
from mxq._scratch import TTL_SECONDS, Scratch
from mxq._tensors import Sink, Source
from mxq.v1 import quantization_service_pb2 as api


class Matmul:
    """One call. An attempt that is dropped starts again from its uploads, on any server."""

    def __init__(
        self,
        fleet: Fleet,
        product: Product,
        keep_resident: bool | None,
        ttl_seconds: int | None,
        scope: Scope,
    ) -> None:
        parts = product.parts.items()
        self._product = product
        self._scope = scope
        self._sources = {field: part for field, part in parts if isinstance(part, Source)}
        self._resident = {field: part for field, part in parts if not isinstance(part, Source)}
        self._anchor = _resident.first_of(self._resident.values()) if self._resident else None
        self._fleet = self._anchor._place.fleet if self._anchor else fleet
        self._home = (
            next(iter(self._sources.values())).home
            if self._sources
            else self._resident["a_data"]._place.home
        )

        self._keep = not self._sources if keep_resident is None else bool(keep_resident)
        self._ttl_seconds = _resident.checked_ttl(ttl_seconds)
        if ttl_seconds is not None and not self._keep:
            raise InvalidArgumentError("ttl_seconds is for a product with keep_resident=True")
        if ttl_seconds is None and self._keep and self._anchor:
            self._ttl_seconds = self._anchor.ttl_seconds

    def run(self) -> Any:
        pinned = self._anchor._place.lane if self._anchor else None
        return self._fleet.run(self._attempt, self._scope, pinned=pinned)

    def _attempt(self, lane: Lane) -> Any:
        with (
            Scratch(self._fleet, lane, self._scope, keep=True) as kept,
            Scratch(self._fleet, lane, self._scope) as scratch,
        ):
            try:
                if self._keep:
                    return self._multiply_and_keep(scratch, kept.connection())
                if fits_in_a_response(self._product.nbytes, self._product.groups):
                    return self._multiply_inline(scratch)
                return self._multiply_and_read(scratch)
            except NotFoundError as error:
                if any(tensor.name in error.message for tensor in self._resident.values()):
                    raise
                # It was this attempt's own: the server has restarted, or this process was paused.
                raise UnavailableError(error.message, server=error.server) from None

    def _multiply_and_keep(self, scratch: Scratch, connection: Connection) -> ResidentTensor:
        request = self._request(scratch, keep_resident=True, ttl_seconds=self._ttl_seconds)
        response = connection.ask(MATMUL, request, api.MatmulResponse.FromString, self._scope)
        kept = _tensor_service.describe(connection, response.product.tensor, self._scope)
        place = _resident.Place(self._fleet, scratch.lane, kept.device, self._home)
        shape = tuple(response.header.product_shape)
        return ResidentTensor(kept.name, self._product.dtype, shape, kept.ttl_seconds, place)

    def _multiply_and_read(self, scratch: Scratch) -> Any:
        connection = scratch.connection()
        request = self._request(scratch, keep_resident=True, ttl_seconds=TTL_SECONDS)
        response = connection.ask(MATMUL, request, api.MatmulResponse.FromString, self._scope)
        sink = self._sink_for(response)
        _tensor_service.read(connection, response.product.tensor, 0, sink, self._scope)
        return sink.tensor

    def _multiply_inline(self, scratch: Scratch) -> Any:
        connection = scratch.lane.connection
        request = self._request(scratch)
        response = connection.ask(MATMUL, request, api.MatmulResponse.FromString, self._scope)
        sink, content = self._sink_for(response), response.product.content
        if len(content) != sink.nbytes:
            raise connection.bad_reply(f"it has {len(content)} of {sink.nbytes} bytes")
        sink.write(0, memoryview(content))
        return sink.tensor

    def _sink_for(self, response: api.MatmulResponse) -> Sink:
        return Sink(self._product.dtype, tuple(response.header.product_shape), self._home)

    def _request(self, scratch: Scratch, **options: Any) -> bytes:
        names = {field: tensor.name for field, tensor in self._resident.items()}
        if sum(source.nbytes for source in self._sources.values()) > MAX_UNARY_BYTES:
            names |= self._upload(scratch)

        request = api.MatmulRequest(spec=self._product.spec(), **options)
        pieces: _payloads.Pieces = [request.SerializeToString()]
        for field, part in self._product.parts.items():
            operand: _payloads.Pieces
            if isinstance(part, Source) and field not in names:
                content = part.read(0, part.nbytes)
                operand = _payloads.field(api.Operand.CONTENT_FIELD_NUMBER, content)
            else:
                operand = [api.Operand(tensor=names[field]).SerializeToString()]
            pieces += _payloads.field(number_of(api.MatmulRequest, field), operand)
        return _memory.join(pieces)

    def _upload(self, scratch: Scratch) -> dict[str, str]:
        # Operands that do not fit together are refused before their bytes move.
        check = api.MatmulRequest(spec=self._product.spec(), validate_only=True)
        scratch.lane.connection.ask(MATMUL, check, api.MatmulResponse.FromString, self._scope)

        names, device = {}, self._anchor.device if self._anchor else None
        for field, source in self._sources.items():
            written = _tensor_service.write(
                scratch.connection(), source, device, TTL_SECONDS, self._scope
            )
            names[field], device = written.name, written.device
        return names
