"""Layers that train in MXFP8. They need PyTorch."""

from typing import Any

from mxq import _frameworks
from mxq._errors import InvalidArgumentError, UnsupportedTensorError
from mxq._groups import Groups, grouping_of


def grouped_linear(
    x: Any,
    weight: Any,
    /,
    *,
    groups: Groups = None,
    offsets: Any = None,
    gradient_element: object = "e4m3",
    weight_block: str = "1x32",
) -> Any:
    """Each expert's tokens times the transpose of its weights, in MXFP8 forward and backward.

    Args:
        x: [M, K], sorted by expert. The result is [M, N], of the same type.
        weight: [G, N, K].
        groups, offsets: Each expert's rows of x, as in `quantize`. Rows past the last group give
            zeros, and get a gradient of zero.
        gradient_element: The FP8 type of gradients, such as "e4m3" or "e5m2".
        weight_block: With "32x32", forward and backward see the same weights, which are kept once.
    """
    layers = _layers_for(x, weight=weight)
    grouping = grouping_of(groups, offsets, x)
    options = grouping, layers.checked_element(gradient_element), weight_block
    return layers.GroupedLinear.apply(*layers.for_this_mode(x, weight), *options)


def grouped_mlp(
    x: Any,
    w_in: Any,
    w_out: Any,
    /,
    *,
    act: str = "swiglu",
    row_weights: Any = None,
    groups: Groups = None,
    offsets: Any = None,
    gradient_element: object = "e4m3",
    weight_block: str = "1x32",
) -> Any:
    """Two of `grouped_linear` with an activation between them, which takes no pass of its own.

    Args:
        x: [M, K], sorted by expert.
        w_in: [G, N, K], or for a gated activation, [G, 2N, K].
        w_out: [G, K, N].
        act: Any activation of `quantize`.
        row_weights: With a gated one, a factor for each row, such as the router's probability.
    """
    layers = _layers_for(x, w_in=w_in, w_out=w_out)
    grouping = grouping_of(groups, offsets, x)
    options = grouping, act, layers.checked_element(gradient_element), weight_block
    return layers.GroupedMlp.apply(*layers.for_this_mode(x, w_in, w_out, row_weights), *options)


def _layers_for(x: Any, **weights: Any) -> Any:
    for name, tensor in {"x": x, **weights}.items():
        if not _frameworks.is_torch_tensor(tensor):
            raise UnsupportedTensorError(f"{name} is a {type(tensor).__name__}; expected PyTorch's")
        if name != "x" and tensor.ndim != 3:
            raise InvalidArgumentError(f"{name} is {list(tensor.shape)}; expected [experts, N, K]")
    return _frameworks.torch_support.layers
