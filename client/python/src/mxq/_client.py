"""The blocking client."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from contextlib import ExitStack
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import Any, Literal, Self, TypeVar, overload

from mxq import _operands, _options, _resident, _spread, _statistics
from mxq._calls import Calls
from mxq._checkpoint.saver import Saver
from mxq._checkpoint.saving import Patterns, Save, SaveReport
from mxq._credentials import Credentials, StrPath, read_tls, read_token
from mxq._endpoints import Resolver
from mxq._errors import InvalidArgumentError, UnsupportedTensorError
from mxq._fleet import Fleet
from mxq._info import ServerInfo
from mxq._matmul import Matmul
from mxq._product import plan_product
from mxq._quantized import QuantizedTensor, check_quantized, plan_dequantize
from mxq._resident import ResidentTensor
from mxq._tensors import Source

T = TypeVar("T")

_MAX_CONNECTIONS = 64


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
        if not isinstance(connections, int) or not 1 <= connections <= _MAX_CONNECTIONS:
            raise InvalidArgumentError(
                f"connections is {connections!r}; expected 1 to {_MAX_CONNECTIONS}"
            )
        if not retry_seconds >= 0:
            raise InvalidArgumentError(f"retry_seconds is {retry_seconds!r}; expected 0 or more")
        self._resolver = Resolver(server)
        credentials = Credentials(
            read_tls(tls, tls_ca, tls_cert, tls_key), read_token(token, token_file)
        )
        self._fleet = Fleet(self._resolver, credentials, connections, retry_seconds)
        self._calls = Calls(self._fleet, timeout_seconds)
        self._saver = Saver(self._calls)

    def __repr__(self) -> str:
        return f"Client({','.join(self._resolver.addresses)!r})"

    def __reduce__(self) -> Any:
        raise TypeError("a Client cannot be copied or pickled; make one in each process")

    def __enter__(self) -> Self:
        try:
            with self._calls.begin(None):
                return self
        except BaseException:
            self.close()
            raise

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Waits for a save in the background, and then cancels all other calls.

        If such a save has failed and its future was never asked, this raises that error.
        """
        if self._fleet.forked:
            return  # The connections and the saves are the parent's.
        try:
            self._saver.finish()
        finally:
            self._fleet.close()

    def info(self, *, timeout_seconds: float | None = None) -> list[ServerInfo]:
        """Describes each server that answers."""
        with self._calls.begin(timeout_seconds) as scope:
            return self._fleet.survey(scope)

    def quantize(
        self,
        x: T,
        /,
        *,
        element: object = "e4m3",
        rule: str = "rceil",
        direction: str = "rowwise",
        scale_layout: str = "compact",
        groups: _options.Groups = None,
        dbias: bool = False,
        act: str | None = None,
        dact: str | None = None,
        act_input: T | None = None,
        report_errors: bool = False,
        ttl_seconds: int | None = None,
        timeout_seconds: float | None = None,
    ) -> QuantizedTensor[T]:
        """Turns a tensor into MXFP8. The parts are of its kind, and on its device.

        Args:
            x: A NumPy array, a PyTorch tensor or a ResidentTensor, of bfloat16, float16 or float32.
                Its last dimension gives the columns, and the others fold into rows.
            element: The FP8 type, by a name such as "e4m3" or "e5m2", or as a dtype.
            rule: How scales are chosen: "rceil", "floor", "ceil", "even" or "compressed-tensors".
            direction: Which way blocks of 32 values run: "rowwise", "colwise" or "both".
            scale_layout: "compact", "swizzled" (cuBLAS, CUTLASS) or "gfx950" (AMD).
            groups: The rows of each group, such as each expert's tokens. Each is quantized as if
                it were alone. "leading" makes [E, N, K] into E groups of N rows.
            dbias: Also give each group's column sums.
            act: Quantize act(x) instead: "gelu", "qgelu", "silu", "relu" or "srelu".
            dact: Or quantize x times that function's derivative at `act_input`.
            act_input: For `dact`, a tensor of x's shape and type.
            report_errors: Put the error in the result's statistics.
            ttl_seconds: If x is resident, that of the parts. By default it is x's.
            timeout_seconds: A deadline, instead of the client's.
        """
        inputs = {"values": _operands.operand(x, "x")}
        _operands.check_quantizable(inputs["values"])
        if (dact is None) != (act_input is None):
            raise InvalidArgumentError("dact and act_input must be given together")
        if act_input is not None:
            inputs["activation_input"] = _operands.operand(act_input, "act_input")
        plan = _options.plan_quantize(
            inputs["values"].shape,
            _operands.dtype_of(inputs["values"]),
            element=element,
            rule=rule,
            direction=direction,
            scale_layout=scale_layout,
            groups=groups,
            dbias=dbias,
            act=act,
            dact=dact,
            report_errors=report_errors,
        )
        with self._calls.begin(timeout_seconds) as scope:
            parts, shares = _operands.run(self._fleet, plan, inputs, ttl_seconds, scope)
        found = {way: _statistics.add_up(shares, way) for way in plan.encoding.directions}
        return QuantizedTensor(
            **parts,
            dtype=plan.dtype.option,
            scale_layout=scale_layout,
            groups=None if groups is None else plan.encoding.groups,
            rowwise_statistics=found.get("rowwise"),
            colwise_statistics=found.get("colwise"),
        )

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
        """Turns MXFP8 back into a tensor of the parts' kind, and on their device.

        Args:
            q: What `quantize` gave, or a QuantizedTensor of parts from elsewhere.
            dtype: "bf16", "f16", "f32", or such a dtype. By default it is the original's.
            direction: Which parts to read. By default "rowwise", if there are such parts.
            ttl_seconds: If the parts are resident, that of the result. By default it is theirs.
            timeout_seconds: A deadline, instead of the client's.
        """
        check_quantized(q, "q")
        plan = plan_dequantize(q, direction, dtype)
        inputs = {part: _operands.operand(q.parts[part], part) for part in plan.inputs}
        with self._calls.begin(timeout_seconds) as scope:
            outputs, _ = _operands.run(self._fleet, plan, inputs, ttl_seconds, scope)
        values: T = outputs["values"]
        return values

    def matmul(
        self,
        a: QuantizedTensor[Any],
        b: QuantizedTensor[Any],
        /,
        *,
        dtype: object = "f32",
        direction: str | None = None,
        keep_resident: bool | None = None,
        ttl_seconds: int | None = None,
        timeout_seconds: float | None = None,
    ) -> Any:
        """Multiplies two quantized tensors, group by group, with sums in float32.

        Rowwise, `a` is [M, K] in G groups and `b` is [G, N, K] with leading groups. Each group of
        `a` times the transpose of its group of `b` gives [M, N]. With no groups, that is a @ b.T.

        Colwise, `a` is [M, N] and `b` is [M, K], in the same G groups. The transpose of each group
        of `a` times that group of `b` gives [G, N, K].

        The product is of the kind, and on the device, of the first operand that is not resident.

        Args:
            a, b: Each may be resident or not, and has its own element type and scale layout.
            dtype: The product's: "f32", "bf16", or such a dtype.
            direction: Which parts to read. By default "rowwise", if both have such parts.
            keep_resident: Whether to give a ResidentTensor. By default, if both are resident.
            ttl_seconds: That of a resident product. By default it is a resident operand's.
            timeout_seconds: A deadline, instead of the client's.
        """
        product = plan_product(a, b, direction, dtype)
        with self._calls.begin(timeout_seconds) as scope:
            return Matmul(self._fleet, product, keep_resident, ttl_seconds, scope).run()

    def validate(
        self,
        shape: Sequence[int],
        dtype: object,
        *,
        element: object = "e4m3",
        rule: str = "rceil",
        direction: str = "rowwise",
        scale_layout: str = "compact",
        groups: _options.Groups = None,
        dbias: bool = False,
        act: str | None = None,
        dact: str | None = None,
        report_errors: bool = False,
        timeout_seconds: float | None = None,
    ) -> dict[str, int]:
        """Has a server check `quantize`'s options, with no tensor. Gives each part's bytes."""
        if not all(isinstance(size, Integral) and 0 <= size < 1 << 63 for size in shape):
            raise InvalidArgumentError(f"shape {list(shape)} has a size that no tensor can have")
        plan = _options.plan_quantize(
            tuple(map(int, shape)),
            _options.choose_float(dtype),
            element=element,
            rule=rule,
            direction=direction,
            scale_layout=scale_layout,
            groups=groups,
            dbias=dbias,
            act=act,
            dact=dact,
            report_errors=report_errors,
        )
        with self._calls.begin(timeout_seconds) as scope:
            return _spread.validate(self._fleet, plan, scope)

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
        if beside is not None and not isinstance(beside, ResidentTensor):
            raise UnsupportedTensorError(
                f"beside is a {type(beside).__name__}; expected a ResidentTensor"
            )
        sources = {name: Source(tensor, name) for name, tensor in _tensors_of(x).items()}
        uploaded: dict[str, Any] = {}
        with self._calls.begin(timeout_seconds) as scope, ExitStack() as whole:
            for name, source in sources.items():
                beside = _resident.upload(
                    self._fleet, source, device, beside, ttl_seconds, scope, whole
                )
                uploaded[name] = beside
        return replace(x, **uploaded) if isinstance(x, QuantizedTensor) else uploaded["x"]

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
        with self._calls.begin(timeout_seconds) as scope:
            fetched = _for_each(x, lambda tensor: _resident.download(tensor, start, stop, scope))
        return replace(x, **fetched) if isinstance(x, QuantizedTensor) else fetched["x"]

    def keep_alive(
        self,
        x: ResidentTensor | QuantizedTensor[ResidentTensor],
        /,
        *,
        timeout_seconds: float | None = None,
    ) -> None:
        """Starts the time to live again, as any use does."""
        with self._calls.begin(timeout_seconds) as scope:
            _for_each(x, lambda tensor: _resident.keep_alive(tensor, scope))

    def delete(
        self,
        x: ResidentTensor | QuantizedTensor[ResidentTensor],
        /,
        *,
        timeout_seconds: float | None = None,
    ) -> None:
        """Frees a resident tensor, or all parts of a QuantizedTensor. They may be gone already."""
        with self._calls.begin(timeout_seconds) as scope:
            _for_each(x, lambda tensor: _resident.delete(tensor, scope))

    @overload
    def save(
        self,
        state: object,
        path: StrPath,
        *,
        zstd: bool = True,
        lossy: Patterns = None,
        keep: Patterns = None,
        overwrite: bool = False,
        background: Literal[False] = False,
        timeout_seconds: float | None = None,
    ) -> SaveReport: ...

    @overload
    def save(
        self,
        state: object,
        path: StrPath,
        *,
        zstd: bool = True,
        lossy: Patterns = None,
        keep: Patterns = None,
        overwrite: bool = False,
        background: Literal[True],
        timeout_seconds: float | None = None,
    ) -> Future[SaveReport]: ...

    def save(
        self,
        state: object,
        path: StrPath,
        *,
        zstd: bool = True,
        lossy: Patterns = None,
        keep: Patterns = None,
        overwrite: bool = False,
        background: bool = False,
        timeout_seconds: float | None = None,
    ) -> SaveReport | Future[SaveReport]:
        """Writes a compressed checkpoint, which `mxq.load` and `mxq decompress` read.

        Nothing is lost, unless `lossy` names tensors. The file appears whole or not at all. A
        client makes one save at a time, so this first waits for any that is in the background.

        Args:
            state: Tensors, numbers, strings and None, nested in dicts, lists and tuples.
            path: The file to write.
            zstd: Code the bytes with zstd. Without it, only lossy tensors shrink.
            lossy: Regular expressions. A tensor goes to MXFP8 if one is found in its name, which is
                its keys joined with dots, and if rounding would not ruin it.
            keep: Likewise, for tensors that stay exact even so. Every pattern must match a tensor.
            overwrite: Replace the file at `path`.
            background: Copy the tensors to the host's memory, and return a future of the report.
            timeout_seconds: A deadline for the whole save. The client's is for each 4 MiB.
        """
        save = Save(state, Path(path), zstd=zstd, lossy=lossy, keep=keep, overwrite=overwrite)
        return self._saver.submit(save, background, timeout_seconds)


def _tensors_of(x: object) -> dict[str, Any]:
    return x.parts if isinstance(x, QuantizedTensor) else {"x": x}


def _for_each(x: object, action: Callable[[ResidentTensor], Any]) -> dict[str, Any]:
    tensors = _tensors_of(x)
    for name, tensor in tensors.items():
        if not isinstance(tensor, ResidentTensor):
            raise UnsupportedTensorError(f"{name} is a {type(tensor).__name__}, and not resident")
    return {name: action(tensor) for name, tensor in tensors.items()}
