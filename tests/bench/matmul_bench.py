"""Times mxq's grouped product beside PyTorch's, in one process on one GPU, and prints a table.

PyTorch dequantizes both operands to bf16 under torch.compile, and calls its bf16 grouped matmul.
Both give bf16, and are checked against float64.
"""

import argparse
import itertools
import statistics
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch

import mxq

ELEMENTS = {
    "e4m3": torch.float8_e4m3fn,
    "e5m2": torch.float8_e5m2,
    "e4m3fnuz": torch.float8_e4m3fnuz,
}
TURNS = 3
LAUNCHES = 10  # In a graph.
# A busy GPU lowers its clock over tenths of a second, so a shorter turn would run at the clock that
# the contender before it left.
TURN_SECONDS = 0.4


class Case(NamedTuple):
    groups: int
    tokens: int  # The mean of a group.
    n: int
    k: int
    elements: tuple[str, str] = ("e4m3", "e4m3")
    layout: str = "compact"
    direction: str = "rowwise"

    def __str__(self) -> str:
        form = "forward" if self.direction == "rowwise" else "variable-K"
        sizes = f"{self.groups} | {self.tokens} | {self.n}×{self.k}"
        return f"{form} | {sizes} | {' by '.join(self.elements)}, {self.layout}"


CASES = {
    "experts": Case(64, 16, 4096, 7168),
    "square": Case(1, 8192, 8192, 8192),
    "experts-hybrid": Case(64, 16, 4096, 7168, ("e5m2", "e4m3"), "swizzled"),
    "square-hybrid": Case(1, 8192, 8192, 8192, ("e5m2", "e4m3"), "swizzled"),
    "prefill": Case(64, 256, 4096, 7168),
    "one-expert": Case(1, 16, 4096, 7168),
    "gradients": Case(8, 2048, 4096, 7168, ("e5m2", "e4m3"), direction="colwise"),
    "fnuz": Case(1, 8192, 8192, 8192, ("e4m3fnuz", "e4m3fnuz")),
    "experts-mxfp4": Case(64, 16, 4096, 7168, ("e4m3", "mxfp4")),
    "experts-nvfp4": Case(64, 16, 4096, 7168, ("e4m3", "nvfp4")),
}


def dequantize(data: torch.Tensor, scales: torch.Tensor, axis: int) -> torch.Tensor:
    factors = (scales.int() << 23).view(torch.float32).unsqueeze(axis + 1)
    return (data.unflatten(axis, (-1, 32)).float() * factors).bfloat16().view(data.shape)


def swizzle(scales: torch.Tensor) -> torch.Tensor:
    rows, blocks = scales.shape
    padded = torch.nn.functional.pad(scales, (0, -blocks % 4, 0, -rows % 128))
    return padded.view(-1, 4, 32, padded.shape[1] // 4, 4).permute(0, 3, 2, 1, 4).flatten()


class Operand:
    """Gaussian values, quantized. PyTorch is always given compact scales."""

    def __init__(self, case: Case, groups: list[int], cols: int, element: str) -> None:
        self.axis = 1 if case.direction == "rowwise" else 0
        self.groups = groups
        values = torch.randn(sum(groups), cols, device="cuda")
        blocks = values.unflatten(self.axis, (-1, 32))
        largest = blocks.abs().amax(self.axis + 1, keepdim=True)
        exponents = (largest / torch.finfo(ELEMENTS[element]).max).log2().ceil()
        self.data = (blocks / exponents.exp2()).view(values.shape).to(ELEMENTS[element])
        self.scales = (exponents.squeeze(self.axis + 1) + 127).byte()
        self.laid_out = self.scales
        if case.layout == "swizzled":
            self.laid_out = torch.cat([swizzle(each) for each in self.scales.split(groups)])
        parts = {f"{case.direction}_data": self.data, f"{case.direction}_scales": self.laid_out}
        self.for_mxq = mxq.QuantizedTensor(**parts, scale_layout=case.layout, groups=groups)

    def decode(self, compiled: Callable[..., torch.Tensor]) -> torch.Tensor:
        return compiled(self.data, self.scales, self.axis)

    def decoded_groups(self) -> tuple[torch.Tensor, ...]:
        return self.decode(dequantize).split(self.groups)


class Fp4Weights(Operand):
    """mxq decodes these for PyTorch too, several times as fast as torchao would."""

    def __init__(self, case: Case, form: str) -> None:
        values = torch.randn(case.groups, case.n, case.k, device="cuda", dtype=torch.bfloat16)
        self.for_mxq = mxq.quantize(values, format=form, groups="leading")
        self.data, self.scales = self.for_mxq.rowwise_data, self.for_mxq.rowwise_scales

    def decode(self, compiled: Callable[..., torch.Tensor]) -> torch.Tensor:
        return mxq.dequantize(self.for_mxq)

    def decoded_groups(self) -> tuple[torch.Tensor, ...]:
        return mxq.dequantize(self.for_mxq, dtype=torch.float32).unbind()


def draw_operands(case: Case) -> tuple[Operand, Operand]:
    torch.manual_seed(0)
    # Tokens are routed at random, but PyTorch's variable-K groups must be whole blocks.
    unit = 1 if case.direction == "rowwise" else 32
    routes = torch.randint(case.groups, (case.groups * case.tokens // unit,))
    tokens = (routes.bincount(minlength=case.groups) * unit).tolist()
    a_element, b_element = case.elements
    if case.direction == "colwise":
        return Operand(case, tokens, case.n, a_element), Operand(case, tokens, case.k, b_element)
    if b_element.endswith("fp4"):
        return Operand(case, tokens, case.k, a_element), Fp4Weights(case, b_element)
    weights = Operand(case, [case.n] * case.groups, case.k, b_element)
    return Operand(case, tokens, case.k, a_element), weights


def pytorch_products(case: Case, a: Operand, b: Operand) -> tuple[Callable[[], torch.Tensor], ...]:
    """With dequantize, and on operands that are bf16 already."""
    torch.compiler.reset()
    # Triton has no FNUZ types on NVIDIA.
    eager = any(element.endswith("fnuz") for element in case.elements)
    compiled = torch.compile(dequantize, dynamic=False, fullgraph=True, disable=eager)
    ends = torch.tensor(a.groups, device="cuda").cumsum(0, dtype=torch.int32)

    def decode() -> list[torch.Tensor]:
        return [each.decode(compiled) for each in (a, b)]

    def multiply(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        if case.direction == "colwise":
            return torch._grouped_mm(x.t(), y, ends)
        return torch._grouped_mm(x, y.view(case.groups, case.n, case.k).transpose(1, 2), ends)

    decoded = decode()
    return lambda: multiply(*decode()), lambda: multiply(*decoded)


def exact_product(a: Operand, b: Operand) -> torch.Tensor:
    pairs = zip(a.decoded_groups(), b.decoded_groups(), strict=True)
    if a.axis == 1:
        return torch.cat([x.double() @ y.double().t() for x, y in pairs])
    return torch.stack([x.double().t() @ y.double() for x, y in pairs])


def check(product: torch.Tensor, exact: torch.Tensor) -> float:
    error = float((product - exact).norm() / exact.norm())
    if not error < (1e-4 if product.dtype == torch.float32 else 2**-8):
        raise AssertionError(f"a {product.dtype} product has a relative error of {error}")
    return error


def time_turn(graph: torch.cuda.CUDAGraph) -> list[float]:
    """The seconds of one launch, in each replay of the turn's second half."""
    seconds = []
    while sum(seconds) < TURN_SECONDS:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        seconds.append(start.elapsed_time(end) / 1e3)
    return [each / LAUNCHES for each in seconds[len(seconds) // 2 :]]


def time_in_turns(contenders: list[Callable[[], torch.Tensor]], exact: torch.Tensor) -> list[float]:
    """The median seconds of one launch of each."""
    graphs, products = [torch.cuda.CUDAGraph() for _ in contenders], []
    for graph, launch in zip(graphs, contenders, strict=True):
        launch()
        with torch.cuda.graph(graph):
            for _ in range(LAUNCHES):
                product = launch()
        products.append(product.fill_(torch.nan))
    turns = [[time_turn(graph) for graph in graphs] for _ in range(TURNS)]
    for product in products:
        check(product, exact)
    return [statistics.median(itertools.chain(*own)) for own in zip(*turns, strict=True)]


def measure(case: Case) -> str:
    a, b = draw_operands(case)
    exact = exact_product(a, b)
    multiply = partial(mxq.matmul, a.for_mxq, b.for_mxq)
    error = check(multiply(dtype="f32"), exact)
    contenders = [partial(multiply, dtype="bf16"), *pytorch_products(case, a, b)]
    ours, theirs, bf16_alone = time_in_turns(contenders, exact)
    teraflops = 2 * case.groups * case.tokens * case.n * case.k / ours / 1e12
    moved = sum(each.data.nbytes + each.scales.nbytes for each in (a, b)) + 2 * exact.numel()
    return (
        f"| {case} | {ours * 1e3:.3f} | {teraflops:.0f} | {moved / ours / 1e9:.0f} "
        f"| {theirs * 1e3:.3f} ({bf16_alone * 1e3:.3f}) | {theirs / ours:.2f} | {error:.0e} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    flags = parser.parse_args()
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}\n")
    print(
        "| Form | Groups | Tokens | N×K | Operands | mxq, ms | TFLOP/s | GB/s "
        "| PyTorch, ms (matmul alone) | Speed-up | f32 error |"
    )
    print("|---" * 11 + "|")
    for name in flags.cases:
        print(measure(CASES[name]), flush=True)


if __name__ == "__main__":
    main()
