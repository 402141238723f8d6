"""The kernels, in this process. torch.compile traces all of this file."""

from typing import Any

import numpy as np

from mxq import _eager, _frameworks
from mxq._groups import Groups, grouping_of
from mxq._plans import Recipe
from mxq._quantized import (
    QuantizedTensor,
    choose_direction,
    fields_of,
    side_of,
    sides_of,
    unchecked,
)
from mxq._statistics import Deferred


def quantize(
    x: Any,
    /,
    *,
    format: str = "mxfp8",
    element: object = None,
    rule: str | None = None,
    tensor_scales: Any = None,
    column_weights: Any = None,
    direction: str = "rowwise",
    scale_layout: str = "compact",
    block: str = "1x32",
    transpose_colwise: bool = False,
    groups: Groups = None,
    offsets: Any = None,
    dbias: bool = False,
    act: str | None = None,
    dact: str | None = None,
    act_input: Any = None,
    row_weights: Any = None,
    report_errors: bool = False,
) -> QuantizedTensor[Any]:
    """Quantizes a tensor where it is. The parts are of its kind, and on its device.

    On a GPU this launches on PyTorch's current stream, and does not wait.

    Args:
        x: A PyTorch tensor, a NumPy array or any DLPack tensor, of bfloat16, float16 or float32.
            Its last dimension gives the columns, and the others fold into rows.
        format: "mxfp8", "mxfp4", "nvfp4", "fp8-channel" or "fp8-block". Only the first has a choice
            of element, direction and block, and the last two take no layout and no fusion.
        element: The FP8 type, by a name such as "e5m2", or as a dtype. By default it is "e4m3".
        rule: How scales are chosen: "rceil", "floor", "ceil", "even" or "compressed-tensors", and
            for FP4 "search". By default it is "rceil", but "even" for "mxfp4" and "nearest" for
            "nvfp4".
        tensor_scales: For "nvfp4": one number, or one for each group. By default each is found.
        column_weights: For FP4: search for scales, with each column's squared error times its
            weight. They are float32, [columns] or [groups, columns].
        direction: Which way blocks of 32 values run: "rowwise", "colwise" or "both".
        scale_layout: "compact", "swizzled" (cuBLAS, CUTLASS) or "gfx950" (AMD).
        block: "1x32", or "32x32" for one scale to each square, so that both directions have the
            same values.
        transpose_colwise: Give the colwise data as one [columns, rows] matrix.
        groups: The rows of each group, such as each expert's tokens. Each is quantized as if it
            were alone. "leading" makes [E, N, K] into E groups of N rows. Counts on x's GPU are
            read there, with no wait. Rows past the last group are then ignored.
        offsets: Or the row at which each group ends. These may end early on any device.
        dbias: Also give each group's column sums.
        act: Quantize act(x) instead: "gelu", "qgelu", "silu", "relu" or "srelu". The gated
            "swiglu", "geglu" and "swiglu-oss" halve the columns, and their `dact` doubles them.
        dact: Or quantize x times that function's derivative at `act_input`.
        act_input: For `dact`, a tensor of x's type, in the result's shape.
        row_weights: For a gated activation, a factor for each row. `dact` gives their gradient.
        report_errors: Put the error in the result's statistics.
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
    kernels = _kernels_for(x)
    grouping = grouping_of(groups, offsets, x)
    outputs, values = kernels.quantize(
        x, act_input, row_weights, tensor_scales, column_weights, grouping, recipe
    )
    report = outputs[-1] if recipe.report_errors else None
    statistics = [Deferred(outputs[1], report, direction == "colwise")]
    if direction == "both":
        statistics.append(Deferred(outputs[3], report, True))
    has_gradient = dact is not None and row_weights is not None
    dtype = values.dtype.newbyteorder("=") if isinstance(values, np.ndarray) else values.dtype
    fields = fields_of(outputs, dtype, grouping, values.shape, has_gradient, recipe, statistics)
    return unchecked(fields) if kernels is _eager else QuantizedTensor(**fields)


def dequantize(
    q: QuantizedTensor[Any], /, *, dtype: object = None, direction: str | None = None
) -> Any:
    """Turns quantized parts back into a tensor of their kind, and on their device.

    Args:
        q: What `quantize` gave, or a QuantizedTensor of parts from elsewhere.
        dtype: "bf16", "f16", "f32", or such a dtype. By default it is the original's.
        direction: Which parts to read. By default "rowwise", if there are such parts.
    """
    side = side_of(q, choose_direction(direction, q=q))
    return _kernels_for(side.data).dequantize(side, q.dtype if dtype is None else dtype)


def matmul(
    a: Any,
    b: QuantizedTensor[Any],
    /,
    *,
    dtype: object = "f32",
    direction: str | None = None,
    groups: Groups = None,
    offsets: Any = None,
) -> Any:
    """Multiplies two tensors on one device, group by group, with sums in float32.

    Rowwise, `a` is [M, K] in G groups and `b` is [G, N, K] with leading groups. Each group of `a`
    times the transpose of its group of `b` gives [M, N]. With no groups, that is a @ b.T.

    Colwise, `a` is [M, N] and `b` is [M, K], in the same G groups. The transpose of each group of
    `a` times that group of `b` gives [G, N, K].

    Mixed, `a` is rowwise and [M, N], and `b` is colwise and [G, N, K] with leading groups. Each
    group of `a` times its group of `b` gives [M, K].

    Args:
        a, b: QuantizedTensors, each with its own element type and scale layout. Unless it is
            colwise, `a` may also be a plain bfloat16 tensor. Both are MXFP8, but a rowwise `b`
            may also be MXFP4 or NVFP4.
        dtype: The product's: "f32", "bf16", or such a dtype.
        direction: "mixed", or by default the first of "rowwise" and "colwise" that both have.
        groups, offsets: Those of a plain `a`, as in `quantize`.
    """
    of_a, of_b = sides_of(a, b, direction, grouping_of(groups, offsets, a))
    return _kernels_for(of_b.data).matmul(of_a, of_b, dtype)


def _kernels_for(tensor: object) -> Any:
    """PyTorch's dispatcher takes longer than a launch, so only what must see the call uses it."""
    support = _frameworks.torch_support
    if support is not None and isinstance(tensor, support.Tensor) and support.is_watched():
        return support.operators
    return _eager
