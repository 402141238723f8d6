"""The blocking client."""

import math
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from copy import copy
from dataclasses import replace
from types import SimpleNamespace
from typing import Any, Literal, Self, TypeVar, Unpack, overload

from mxq import _info, _operands, _plans, _resident, _statistics
from mxq._calls import tensor_scales_of
from mxq._checkpoint.background import SaveQueue
from mxq._checkpoint.method import Method, Patterns, Preset
from mxq._checkpoint.saving import Options, Save, SaveReport
from mxq._checkpoint.state import flatten
from mxq._errors import InvalidArgumentError, UnsupportedTensorError
from mxq._groups import DeviceGroups, Groups, grouping_of
from mxq._info import ServerInfo
from mxq._places import StrPath
from mxq._plans import Recipe
from mxq._quantized import QuantizedTensor, choose_direction, fields_of, side_of, sides_of
from mxq._resident import ResidentTensor
from mxq._session import Session
from mxq._source import Source

T = TypeVar("T")


class Client:
    """A client of one or more mxq-servers. Threads may share it.

    It connects on entering its `with` block, or else at its first call. That fails at once if no
    server answers. Later, work that a server drops or refuses is done again.

    Args:
        server: HOST:PORT or unix:PATH; or several, in a list or between commas. A host with several
            addresses stands for as many servers. By default $MXQ_SERVER.
        tls: Whether to use TLS. Any of the next three implies it. By default $MXQ_TLS.
        tls_ca: PEM certificates to trust instead of the system's. By default $MXQ_TLS_CA.
        tls_cert: This client's PEM certificate, for mutual TLS. By default $MXQ_TLS_CERT.
        tls_key: Its key. By default $MXQ_TLS_KEY.
        token: The bearer token.
        token_file: Or a file that holds it. By default $MXQ_TOKEN_FILE.
        connections: To each server.
        retry_seconds: How long work that a server dropped is tried again. Servers that are only
            full get 30 times as long.
        timeout_seconds: A deadline, retries included, for each call that names none.
    """

    def __init__(
        self,
        server: str | Iterable[str] | None = None,
        *,
        tls: bool | None = None,
        tls_ca: StrPath | None = None,
        tls_cert: StrPath | None = None,
        tls_key: StrPath | None = None,
        token: str | None = None,
        token_file: StrPath | None = None,
        connections: int = 4,
        retry_seconds: float = 20,
        timeout_seconds: float | None = None,
    ) -> None:
        files = tls_ca, tls_cert, tls_key, token_file
        self._session = Session(
            server, tls, files, token, connections, retry_seconds, timeout_seconds
        )
        self._saves = SaveQueue()

    def __repr__(self) -> str:
        return f"Client({','.join(self._session.remote.addresses())!r})"

    def __reduce__(self) -> Any:
        raise TypeError("a Client cannot be copied or pickled; make one in each process")

    def __enter__(self) -> Self:
        try:
            self._session.begin(None)
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Waits for a save in the background, and then cancels all other calls.

        If such a save has failed and its future was never asked, this raises that error.
        """
        if self._session.forked:
            return  # The connections and the saves are the parent's.
        try:
            self._saves.finish()
        finally:
            self._session.close()

    def info(self, *, timeout_seconds: float | None = None) -> list[ServerInfo]:
        """Describes each server that answers."""
        servers = self._session.remote.survey(self._session.begin(timeout_seconds))
        return [_info.from_native(server) for server in servers]

    def quantize(
        self,
        x: T,
        /,
        *,
        format: str = "mxfp8",
        element: object = None,
        rule: str | None = None,
        tensor_scales: Any = None,
        column_weights: T | None = None,
        direction: str = "rowwise",
        scale_layout: str = "compact",
        groups: Groups = None,
        dbias: bool = False,
        act: str | None = None,
        dact: str | None = None,
        act_input: T | None = None,
        row_weights: T | None = None,
        offsets: Any = None,
        block: str = "1x32",
        transpose_colwise: bool = False,
        report_errors: bool = False,
        ttl_seconds: int | None = None,
        timeout_seconds: float | None = None,
    ) -> QuantizedTensor[T]:
        """As `mxq.quantize`, on a server. All of its tensors may be resident, counts included.

        Args:
            ttl_seconds: If x is resident, that of the parts. By default it is x's.
            timeout_seconds: A deadline, instead of the client's.
        """
        recipe = Recipe(
            element,
            rule,
            direction,
            scale_layout,
            bool(dbias),
            act,
            dact,
            bool(report_errors),
            bool(transpose_colwise),
            block,
            format,
        )
        grouping = grouping_of(groups, offsets, x, reads_gpus=False)
        watch = self._session.begin(timeout_seconds)
        if isinstance(tensor_scales, ResidentTensor):
            tensor_scales = _resident.download(tensor_scales, None, None, watch)
        given = tensor_scales_of(tensor_scales, x, grouping)
        plan, inputs = _operands.planner.quantize(
            x, act_input, row_weights, given, column_weights, grouping, recipe
        )
        if given is not None and isinstance(x, ResidentTensor):
            parts, found = _operands.run_under_own_scales(plan, inputs, ttl_seconds, watch)
        else:
            parts, found = _operands.run(self._session, plan, inputs, ttl_seconds, watch)
            parts += [] if given is None else [given]
        statistics = [_statistics.from_found(way, recipe.report_errors) for way in found]
        dtype, has_gradient = (
            plan.inputs[0].dtype.option,
            dact is not None and row_weights is not None,
        )
        fields = fields_of(
            parts, dtype, grouping, inputs[0].shape, has_gradient, recipe, statistics
        )
        return QuantizedTensor(**fields)

    def dequantize(
        self,
        q: QuantizedTensor[T],
        /,
        *,
        dtype: object = None,
        direction: str | None = None,
        ttl_seconds: int | None = None,
        timeout_seconds: float | None = None,
    ) -> T:
        """As `mxq.dequantize`, on a server. The parts may be resident.

        Args:
            ttl_seconds: If the parts are resident, that of the result. By default it is theirs.
            timeout_seconds: A deadline, instead of the client's.
        """
        side = side_of(q, choose_direction(direction, q=q))
        plan, inputs = _operands.planner.dequantize(side, q.dtype if dtype is None else dtype)
        watch = self._session.begin(timeout_seconds)
        values: T = _operands.run(self._session, plan, inputs, ttl_seconds, watch)[0][0]
        return values

    def matmul(
        self,
        a: Any,
        b: QuantizedTensor[Any],
        /,
        *,
        dtype: object = "f32",
        direction: str | None = None,
        groups: Groups = None,
        offsets: Any = None,
        keep_resident: bool | None = None,
        ttl_seconds: int | None = None,
        timeout_seconds: float | None = None,
    ) -> Any:
        """As `mxq.matmul`, on a server. Each operand may be resident or not.

        The product is of the kind, and on the device, of the first operand that is not resident.

        Args:
            keep_resident: Whether to give a ResidentTensor. By default, if both are resident.
            ttl_seconds: That of a resident product. By default it is a resident operand's.
            timeout_seconds: A deadline, instead of the client's.
        """
        sides = sides_of(a, b, direction, grouping_of(groups, offsets, a, reads_gpus=False))
        plan, inputs = _operands.planner.matmul(*sides, dtype)
        watch = self._session.begin(timeout_seconds)
        return _operands.multiply(self._session, plan, inputs, keep_resident, ttl_seconds, watch)

    def validate(
        self,
        shape: Sequence[int],
        dtype: object,
        *,
        format: str = "mxfp8",
        element: object = None,
        rule: str | None = None,
        tensor_scales: Any = None,
        column_weights: T | None = None,
        direction: str = "rowwise",
        scale_layout: str = "compact",
        groups: Groups = None,
        dbias: bool = False,
        act: str | None = None,
        dact: str | None = None,
        report_errors: bool = False,
        block: str = "1x32",
        transpose_colwise: bool = False,
        row_weights: T | None = None,
        offsets: Any = None,
        timeout_seconds: float | None = None,
    ) -> dict[str, int]:
        """Has a server check `quantize`'s options, with no tensor. Gives each part's bytes."""
        recipe = Recipe(
            element,
            rule,
            direction,
            scale_layout,
            bool(dbias),
            act,
            dact,
            bool(report_errors),
            bool(transpose_colwise),
            block,
            format,
        )
        if not isinstance(shape, Iterable):
            raise InvalidArgumentError(f"shape is {shape!r}; expected a sequence of sizes")
        x = SimpleNamespace(shape=tuple(shape))
        grouping = grouping_of(groups, offsets, x)
        key = _operands.planner.key_of(grouping, x, x.shape, [])
        tensor_scales_of(tensor_scales, x, grouping)
        has = row_weights is not None, tensor_scales is not None, column_weights is not None
        plan = _plans.quantize(x.shape, dtype, key, recipe, *has)
        self._session.remote.validate(plan.native, self._session.begin(timeout_seconds))
        return {part.name: math.prod(part.shape) * part.dtype.width for part in plan.outputs}

    @overload
    def upload(  # type: ignore[overload-overlap]
        self,
        x: QuantizedTensor[Any],
        /,
        *,
        device: str | None = None,
        beside: ResidentTensor | None = None,
        ttl_seconds: int | None = None,
        timeout_seconds: float | None = None,
    ) -> QuantizedTensor[ResidentTensor]: ...

    @overload
    def upload(
        self,
        x: object,
        /,
        *,
        device: str | None = None,
        beside: ResidentTensor | None = None,
        ttl_seconds: int | None = None,
        timeout_seconds: float | None = None,
    ) -> ResidentTensor: ...

    def upload(
        self,
        x: object,
        /,
        *,
        device: str | None = None,
        beside: ResidentTensor | None = None,
        ttl_seconds: int | None = None,
        timeout_seconds: float | None = None,
    ) -> ResidentTensor | QuantizedTensor[ResidentTensor]:
        """Puts a tensor, or all parts of a QuantizedTensor, in one server's device memory.

        Calls on resident tensors move no tensor bytes, and their results are resident too.

        Args:
            x: What to upload.
            device: Which of the server's devices. By default, that with the most room.
            beside: Or on the server and device of this tensor, as a call's operands must be.
            ttl_seconds: How long it lives after its last use. The server's default is 600.
            timeout_seconds: A deadline, instead of the client's.
        """
        if device is not None and beside is not None:
            raise InvalidArgumentError("device and beside exclude each other")
        if not isinstance(device, str | None):
            raise InvalidArgumentError(f"device is {device!r}; expected a name, such as 'cuda:0'")
        if beside is not None and not isinstance(beside, ResidentTensor):
            raise UnsupportedTensorError(
                f"beside is a {type(beside).__name__}; expected a ResidentTensor"
            )
        sources = {name: Source(tensor, name) for name, tensor in _tensors_of(x).items()}
        watch = self._session.begin(timeout_seconds)
        tensors = _resident.upload(
            self._session, list(sources.values()), device, beside, ttl_seconds, watch
        )
        uploaded: dict[str, Any] = dict(zip(sources, tensors, strict=True))
        if not isinstance(x, QuantizedTensor):
            return tensors[0]
        for name in ("rowwise_statistics", "colwise_statistics"):
            uploaded[name] = copy(getattr(x, name))  # Those of a local tensor hold on to its parts.
        return _with_tensors(x, uploaded)

    def download(
        self,
        x: ResidentTensor | QuantizedTensor[ResidentTensor],
        /,
        *,
        start: int | None = None,
        stop: int | None = None,
        timeout_seconds: float | None = None,
    ) -> Any:
        """Fetches x[start:stop], or all of a QuantizedTensor, in the kind that was uploaded."""
        if isinstance(x, QuantizedTensor) and (start, stop) != (None, None):
            raise InvalidArgumentError(
                "start and stop are for one tensor, not for a QuantizedTensor"
            )
        watch = self._session.begin(timeout_seconds)
        fetched = _for_each(x, lambda tensor: _resident.download(tensor, start, stop, watch))
        return _with_tensors(x, fetched) if isinstance(x, QuantizedTensor) else fetched["x"]

    def keep_alive(
        self,
        x: ResidentTensor | QuantizedTensor[ResidentTensor],
        /,
        *,
        timeout_seconds: float | None = None,
    ) -> None:
        """Starts the time to live again, as any use does."""
        watch = self._session.begin(timeout_seconds)
        _for_each(x, lambda tensor: _resident.keep_alive(tensor, watch))

    def delete(
        self,
        x: ResidentTensor | QuantizedTensor[ResidentTensor],
        /,
        *,
        timeout_seconds: float | None = None,
    ) -> None:
        """Frees a resident tensor, or all parts of a QuantizedTensor. They may be gone already."""
        watch = self._session.begin(timeout_seconds)
        # Device groups are left, since other tensors may have them too.
        without_groups = replace(x, groups=None) if isinstance(x, QuantizedTensor) else x
        _for_each(without_groups, lambda tensor: _resident.delete(tensor, watch))

    @overload
    def save(
        self,
        state: object,
        path: StrPath,
        *,
        background: Literal[False] = False,
        **options: Unpack[Options],
    ) -> SaveReport: ...

    @overload
    def save(
        self, state: object, path: StrPath, *, background: Literal[True], **options: Unpack[Options]
    ) -> Future[SaveReport]: ...

    def save(
        self,
        state: object,
        path: StrPath,
        *,
        base: StrPath | None = None,
        preset: Preset = "exact",
        zstd: bool = True,
        lossy: Patterns = None,
        keep: Patterns = None,
        overwrite: bool = False,
        background: bool = False,
        snapshot_device_bytes: int = 0,
        timeout_seconds: float | None = None,
    ) -> SaveReport | Future[SaveReport]:
        """As `mxq.save`, with MXFP8 computed on the servers.

        A client makes one save at a time, so this first waits for any that is in the background.

        Args:
            timeout_seconds: A deadline for the whole save. The client's is for each 4 MiB.
        """
        method = Method(preset, zstd, lossy, keep, snapshot_device_bytes, self._session)
        save = Save(*flatten(state), path, method, overwrite)
        seconds = math.inf if timeout_seconds is None else timeout_seconds
        with self._session.begin(seconds, quiet_seconds=0) as watch:
            return save.submit(self._saves, background, watch, save.against(base))


def _tensors_of(x: object) -> dict[str, Any]:
    if not isinstance(x, QuantizedTensor):
        return {"x": x}
    return x.parts | ({"groups": x.groups.numbers} if isinstance(x.groups, DeviceGroups) else {})


def _with_tensors(q: QuantizedTensor[Any], tensors: dict[str, Any]) -> QuantizedTensor[Any]:
    if isinstance(q.groups, DeviceGroups):
        tensors = tensors | {"groups": replace(q.groups, numbers=tensors["groups"])}
    return replace(q, **tensors)


def _for_each(x: object, action: Callable[[ResidentTensor], Any]) -> dict[str, Any]:
    tensors = _tensors_of(x)
    for name, tensor in tensors.items():
        if not isinstance(tensor, ResidentTensor):
            raise UnsupportedTensorError(f"{name} is a {type(tensor).__name__}, and not resident")
    return {name: action(tensor) for name, tensor in tensors.items()}
