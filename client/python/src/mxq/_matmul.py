"""Runs a product on one server. What is too large for a message goes through resident tensors."""

from typing import Any

from mxq import _memory, _payloads, _resident
from mxq._connection import QUANTIZATION
from mxq._errors import InvalidArgumentError, NotFoundError, UnavailableError
from mxq._fleet import Fleet, Lane
from mxq._methods import MAX_UNARY_BYTES, fits_in_a_response, number_of
from mxq._product import Product
from mxq._resident import ResidentTensor
from mxq._scope import Scope
from mxq._scratch import scratch
from mxq._tensors import Sink, Source
from mxq.v1 import quantization_service_pb2 as api

_MATMUL = QUANTIZATION + "Matmul"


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
        with scratch(self._fleet, lane) as temporaries:
            try:
                return self._multiply(lane, temporaries)
            except NotFoundError as error:
                if self._resident:
                    raise
                # All tensors were this attempt's own, so the server has restarted.
                raise UnavailableError(error.message, error.server) from None

    def _multiply(self, lane: Lane, temporaries: list[str]) -> Any:
        product = self._product
        inline = not self._keep and fits_in_a_response(product.nbytes, product.groups)
        request = api.MatmulRequest(
            spec=product.spec(),
            keep_resident=not inline,
            ttl_seconds=None if inline else self._ttl_seconds,
        )
        message = _memory.join([request.SerializeToString(), *self._operands(lane, temporaries)])
        response = api.MatmulResponse.FromString(lane.connection.ask(_MATMUL, message, self._scope))
        shape, name = tuple(response.header.product_shape), response.product.tensor
        if not inline:
            temporaries.append(name)

        if self._keep:
            found = _resident.describe(lane, name, self._scope)
            place = _resident.Place(self._fleet, lane, found.device, self._home)
            temporaries.remove(name)
            return ResidentTensor(name, product.dtype, shape, found.ttl_seconds, place)

        sink = Sink(product.dtype, shape, self._home)
        if not inline:
            _resident.read(lane, name, 0, sink, self._scope)
        elif len(content := response.product.content) == sink.nbytes:
            sink.write(0, memoryview(content))
        else:
            raise lane.connection.bad_reply(f"it has {len(content)} of {sink.nbytes} bytes")
        return sink.tensor

    def _operands(self, lane: Lane, temporaries: list[str]) -> _payloads.Pieces:
        """Their fields of the request."""
        names = {field: tensor.name for field, tensor in self._resident.items()}
        if sum(source.nbytes for source in self._sources.values()) > MAX_UNARY_BYTES:
            names |= self._upload(lane, temporaries)

        pieces: _payloads.Pieces = []
        for field, part in self._product.parts.items():
            operand: _payloads.Pieces
            if isinstance(part, Source) and field not in names:
                content = part.read(0, part.nbytes)
                operand = _payloads.field(api.Operand.CONTENT_FIELD_NUMBER, content)
            else:
                operand = [api.Operand(tensor=names[field]).SerializeToString()]
            pieces += _payloads.field(number_of(api.MatmulRequest, field), operand)
        return pieces

    def _upload(self, lane: Lane, temporaries: list[str]) -> dict[str, str]:
        # Operands that do not fit together are refused before their bytes move.
        check = api.MatmulRequest(spec=self._product.spec(), validate_only=True)
        lane.connection.ask(_MATMUL, check, self._scope)

        names, device = {}, self._anchor.device if self._anchor else None
        for field, source in self._sources.items():
            written = _resident.write(lane, source, device, None, self._scope)
            temporaries.append(written.name)
            names[field], device = written.name, written.device
        return names
