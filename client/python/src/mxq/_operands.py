"""Has a server run a plan on a client's tensors."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, TypeAlias

from mxq import _resident, _tensors
from mxq._calls import Planner
from mxq._dtypes import Dtype
from mxq._errors import InvalidArgumentError, UnsupportedTensorError
from mxq._plans import Plan
from mxq._resident import Place, ResidentTensor
from mxq._session import Session
from mxq._source import Source
from mxq._statistics import Found
from mxq._watch import Watch

Operand: TypeAlias = Source | ResidentTensor


def operand(tensor: object, label: str) -> Operand:
    return tensor if isinstance(tensor, ResidentTensor) else Source(tensor, label)


def dtype_of(tensor: Operand) -> Dtype:
    return tensor.dtype if isinstance(tensor, Source) else tensor._type


def home_of(tensor: Operand) -> _tensors.Home:
    return tensor.home if isinstance(tensor, Source) else tensor._place.home


planner = Planner(operand, lambda tensor, _label: dtype_of(tensor))


def run(
    session: Session, plan: Plan, inputs: Sequence[Operand], ttl_seconds: int | None, watch: Watch
) -> tuple[list[Any], Sequence[Found]]:
    """Quantizes or dequantizes. The outputs are of the kind of the first input."""
    sources, resident = _sort(inputs)
    if sources and resident:
        raise UnsupportedTensorError(
            "only one of the operands is resident; upload the other with beside=that one"
        )
    if resident:
        return _run_resident(plan, resident, ttl_seconds, watch)
    if ttl_seconds is not None:
        raise InvalidArgumentError("ttl_seconds is for resident tensors; upload the input first")
    home = sources[0].home
    outputs = [home.new_on_host(output.dtype, output.shape) for output in plan.outputs]
    addresses = [_tensors.address_of(output) for output in outputs]
    readables = [source.readable for source in sources]
    found = session.remote.run(plan.native, readables, addresses, sources, watch)
    return [home.bring(output) for output in outputs], found


def run_under_own_scales(
    plan: Plan, inputs: Sequence[Any], ttl_seconds: int | None, watch: Watch
) -> tuple[list[Any], Sequence[Found]]:
    """Quantizes a resident tensor. Its tensor scales are uploaded, and become the last output."""
    x, at = inputs[0], [each.name for each in plan.inputs].index("tensor_scales")
    session, ttl = x._place.session, ttl_seconds or x.ttl_seconds
    (uploaded,) = _resident.upload(session, [inputs[at]], None, x, ttl, watch)
    with ExitStack() as unless_it_succeeds:
        scales = unless_it_succeeds.enter_context(replace(uploaded, _place=x._place))
        outputs, found = run(session, plan, [*inputs[:at], scales, *inputs[at + 1 :]], ttl, watch)
        unless_it_succeeds.pop_all()
    return [*outputs, scales], found


def multiply(
    session: Session,
    plan: Plan,
    inputs: Sequence[Operand],
    keep_resident: bool | None,
    ttl_seconds: int | None,
    watch: Watch,
) -> Any:
    sources, resident = _sort(inputs)
    keep = not sources if keep_resident is None else bool(keep_resident)
    ttl = _resident.ttl_of(ttl_seconds)
    if ttl and not keep:
        raise InvalidArgumentError("ttl_seconds is for a product with keep_resident=True")
    connection, device = None, ""
    if resident:
        anchor = _resident.first_of(resident)
        session, connection, device = anchor._place.session, anchor._place.connection, anchor.device
        ttl = ttl or anchor.ttl_seconds

    home = home_of((sources or resident)[0])
    ((_, dtype, shape, *_),) = plan.outputs
    product = None if keep else home.new_on_host(dtype, shape)
    address = None if keep else _tensors.address_of(product)
    given = [each.readable if isinstance(each, Source) else each.name for each in inputs]
    at, (name, device, ttl) = session.remote.multiply(
        plan.native, connection, device, given, address, ttl, watch
    )
    if keep:
        return ResidentTensor(name, dtype, shape, ttl, Place.of(session, at, device, home))
    return home.bring(product)


def _sort(inputs: Sequence[Operand]) -> tuple[list[Source], list[ResidentTensor]]:
    sources = [tensor for tensor in inputs if isinstance(tensor, Source)]
    return sources, [tensor for tensor in inputs if not isinstance(tensor, Source)]


def _run_resident(
    plan: Plan, inputs: Sequence[ResidentTensor], ttl_seconds: int | None, watch: Watch
) -> tuple[list[Any], Sequence[Found]]:
    first = _resident.first_of(inputs)
    place, ttl = first._place, _resident.ttl_of(ttl_seconds) or first.ttl_seconds
    names, found = place.session.remote.run_resident(
        plan.native, place.connection, [tensor.name for tensor in inputs], ttl, watch
    )
    described = zip(names, plan.outputs, strict=True)
    return [
        ResidentTensor(name, dtype, shape, ttl, place) for name, (_, dtype, shape, *_) in described
    ], found
