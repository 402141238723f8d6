"""The kernels, in this process. torch.compile traces all of this file."""

from typing import Any

from mxq import _eager, _frameworks
from mxq._plans import Groups, Recipe
from mxq._quantized import QuantizedTensor, choose_direction, fields_of, parts_of, unchecked
from mxq._statistics import Deferred


def quantize(
    x: Any,
    /,
    *,
    element: object = "e4m3",
    rule: str = "rceil",
    direction: str = "rowwise",
    scale_layout: str = "compact",
    groups: Groups = None,
    dbias: bool = False,
    act: str | None = None,
    dact: str | None = None,
    act_input: Any = None,
    report_errors: bool = False,
) -> QuantizedTensor[Any]:
    """Turns a tensor into MXFP8, where it is. The parts are of its kind, and on its device.

    On a GPU this launches on PyTorch's current stream, and does not wait.

    Args:
        x: A PyTorch tensor, a NumPy array or any DLPack tensor, of bfloat16, float16 or float32.
            Its last dimension gives the columns, and the others fold into rows.
        element: The FP8 type, by a name such as "e4m3" or "e5m2", or as a dtype.
        rule: How scales are chosen: "rceil", "floor", "ceil", "even" or "compressed-tensors".
        direction: Which way blocks of 32 values run: "rowwise", "colwise" or "both".
        scale_layout: "compact", "swizzled" (cuBLAS, CUTLASS) or "gfx950" (AMD).
        groups: The rows of each group, such as each expert's tokens. Each is quantized as if it
            were alone. "leading" makes [E, N, K] into E groups of N rows.
        dbias: Also give each group's column sums.
        act: Quantize act(x) instead: "gelu", "qgelu", "silu", "relu" or "srelu".
        dact: Or quantize x times that function's derivative at `act_input`.
        act_input: For `dact`, a tensor of x's shape and type.
        report_errors: Put the error in the result's statistics.
    """
    recipe = Recipe(
        element, rule, direction, scale_layout, bool(dbias), act, dact, bool(report_errors)
    )
    kernels = _kernels_for(x)
    outputs, dtype, rows = kernels.quantize(x, act_input, groups, recipe)
    report = outputs[-1] if recipe.report_errors else None
    statistics = [Deferred(outputs[1], report, direction == "colwise")]
    if direction == "both":
        statistics.append(Deferred(outputs[3], report, True))
    fields = fields_of(outputs, dtype, rows, recipe, statistics)
    return unchecked(fields) if kernels is _eager else QuantizedTensor(**fields)


def dequantize(
    q: QuantizedTensor[Any], /, *, dtype: object = None, direction: str | None = None
) -> Any:
    """Turns MXFP8 back into a tensor of the parts' kind, and on their device.

    Args:
        q: What `quantize` gave, or a QuantizedTensor of parts from elsewhere.
        dtype: "bf16", "f16", "f32", or such a dtype. By default it is the original's.
        direction: Which parts to read. By default "rowwise", if there are such parts.
    """
    direction = choose_direction(direction, q=q)
    data, scales = parts_of(q, direction)
    dtype = q.dtype if dtype is None else dtype
    return _kernels_for(data).dequantize(data, scales, q.groups, dtype, direction, q.scale_layout)


def matmul(
    a: QuantizedTensor[Any],
    b: QuantizedTensor[Any],
    /,
    *,
    dtype: object = "f32",
    direction: str | None = None,
) -> Any:
    """Multiplies two quantized tensors on one device, group by group, with sums in float32.

    Rowwise, `a` is [M, K] in G groups and `b` is [G, N, K] with leading groups. Each group of `a`
    times the transpose of its group of `b` gives [M, N]. With no groups, that is a @ b.T.

    Colwise, `a` is [M, N] and `b` is [M, K], in the same G groups. The transpose of each group of
    `a` times that group of `b` gives [G, N, K].

    Args:
        a, b: Each has its own element type and scale layout.
        dtype: The product's: "f32", "bf16", or such a dtype.
        direction: Which parts to read. By default "rowwise", if both have such parts.
    """
    direction = choose_direction(direction, a=a, b=b)
    parts = parts_of(a, direction) + parts_of(b, direction)
    return _kernels_for(parts[0]).matmul(
        *parts, a.groups, b.groups, dtype, direction, a.scale_layout, b.scale_layout
    )


def _kernels_for(tensor: object) -> Any:
    """PyTorch's dispatcher takes longer than a launch, so only what must see the call uses it."""
    support = _frameworks.torch_support
    if support is not None and isinstance(tensor, support.Tensor) and support.is_watched():
        return support.operators
    return _eager
