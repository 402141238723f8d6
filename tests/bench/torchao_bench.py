"""Times torchao under torch.compile as kernel_bench times mxq, and prints the same CSV.

It does the least work that gives each mode's parts. Its colwise data comes out transposed. FP8
under float scales is plain PyTorch.
"""

import argparse
import itertools
import math
import multiprocessing
import os
import statistics
from collections.abc import Callable
from typing import NamedTuple

import torch
from torchao.prototype.mx_formats.config import ScaleCalculationMode
from torchao.prototype.mx_formats.mx_tensor import to_dtype, to_mx
from torchao.prototype.mx_formats.nvfp4_tensor import nvfp4_quantize
from torchao.prototype.mx_formats.utils import to_blocked

E4M3 = torch.float8_e4m3fn
E2M1 = torch.float4_e2m1fn_x2
DTYPES = {"bf16": torch.bfloat16, "f16": torch.float16, "f32": torch.float32}
ROUNDS = 4
REPEATS = 11

Tensors = tuple[torch.Tensor, ...]


def rowwise(x: torch.Tensor) -> Tensors:
    # to_mx refuses fp16. The widening is fused, and moves no bytes.
    widened = x.float() if x.dtype == torch.float16 else x
    return to_mx(widened, E4M3, 32, ScaleCalculationMode.RCEIL)


def colwise(x: torch.Tensor) -> Tensors:
    return rowwise(x.t().contiguous())


def swizzled(parts: Tensors) -> Tensors:
    scales, data = parts
    return to_blocked(scales.view(torch.uint8)), data


def with_dbias(x: torch.Tensor, parts: Tensors) -> Tensors:
    return *parts, x.sum(0, dtype=torch.float32)


def both_swizzled(x: torch.Tensor) -> Tensors:
    return swizzled(rowwise(x)) + swizzled(colwise(x))


def dgelu(x: torch.Tensor, a: torch.Tensor) -> Tensors:
    product = torch.ops.aten.gelu_backward(x.float(), a.float(), approximate="tanh")
    return with_dbias(product, both_swizzled(product.to(x.dtype)))


def fp8(blocks: torch.Tensor, axes: tuple[int, ...]) -> Tensors:
    scales = blocks.abs().amax(axes, keepdim=True).float().clamp_min(1e-30) / 448
    return scales, (blocks * scales.reciprocal()).to(E4M3)


def from_fp8(scales: torch.Tensor, data: torch.Tensor, dtype: torch.dtype) -> Tensors:
    return ((data.float() * scales).to(dtype),)


MXFP8_MODES: dict[str, Callable[..., Tensors]] = {
    "rowwise": rowwise,
    "colwise": colwise,
    "rowwise-swizzled": lambda x: swizzled(rowwise(x)),
    "colwise-swizzled": lambda x: swizzled(colwise(x)),
    "both": lambda x: rowwise(x) + colwise(x),
    "both-swizzled": both_swizzled,
    "dequantize-rowwise": lambda scales, data, dtype: (to_dtype(data, scales, E4M3, 32, dtype),),
    "rowwise-dbias": lambda x: with_dbias(x, rowwise(x)),
    "colwise-dbias": lambda x: with_dbias(x, colwise(x)),
    "both-swizzled-dbias": lambda x: with_dbias(x, both_swizzled(x)),
    "both-swizzled-dbias-dgelu": dgelu,
}
MODES = MXFP8_MODES | {
    "mxfp4": lambda x: to_mx(x, E2M1, 32, ScaleCalculationMode.EVEN),
    "nvfp4-given": lambda x: nvfp4_quantize(x, 16, x.new_full((), 0.002, dtype=torch.float32)),
    "fp8-channel": lambda x: fp8(x, (1,)),
    "fp8-block": lambda x: fp8(x.unflatten(1, (-1, 128)).unflatten(0, (-1, 128)), (1, 3)),
    "dequantize-mxfp4": lambda scales, data, dtype: (to_dtype(data, scales, E2M1, 32, dtype),),
    "dequantize-fp8-channel": from_fp8,
    "dequantize-fp8-block": from_fp8,
}


class Case(NamedTuple):
    shape: str
    dtype: str
    mode: str

    def draw_inputs(self) -> tuple:
        dtype = DTYPES[self.dtype]
        x = torch.randn(*map(int, self.shape.split("x")), device="cuda", dtype=dtype)
        if self.mode.startswith("dequantize"):
            return *MODES[self.mode.removeprefix("dequantize-")](x), dtype
        return (x, torch.randn_like(x)) if self.mode.endswith("dgelu") else (x,)

    def compile(self) -> Callable[..., Tensors]:
        torch.compiler.reset()
        # Choices made while other processes shared the GPU must not be reused.
        options = {"autotune_local_cache": False}
        return torch.compile(MODES[self.mode], dynamic=False, fullgraph=True, options=options)


def fill_compile_cache(case: Case) -> None:
    try:
        case.compile()(*case.draw_inputs())
    except Exception as error:  # The compiler's own cannot be pickled.
        raise RuntimeError(f"{case}: {error}") from None


def replay(launch: Callable[[int], Tensors], sets: int) -> tuple[list[float], Tensors]:
    """The seconds of one launch in each replay but the first, and the last set's output."""
    graph = torch.cuda.CUDAGraph()
    outputs = {}  # Kept alive, so that outputs rotate too.
    with torch.cuda.graph(graph):
        for i in range(ROUNDS * sets):
            outputs[i % sets] = launch(i % sets)
    marks = [torch.cuda.Event(enable_timing=True) for _ in range(REPEATS + 1)]
    for mark in marks:
        graph.replay()
        mark.record()
    torch.cuda.synchronize()
    seconds = [a.elapsed_time(b) / 1e3 / (ROUNDS * sets) for a, b in itertools.pairwise(marks)]
    return seconds, outputs[sets - 1]


def copy_rate() -> float:
    sources, targets = torch.randn(2, 4, 8192, 8192, device="cuda", dtype=torch.bfloat16)
    seconds, _ = replay(lambda i: (targets[i].copy_(sources[i]),), len(sources))
    return 2 * sources[0].nbytes / statistics.median(seconds)


def check(case: Case, got: Tensors, want: Tensors) -> None:
    """Against eager mode, from which a compiled kernel may differ where it skips a rounding."""
    for part, expected in zip(got, want, strict=True):
        if part.element_size() > 1:
            torch.testing.assert_close(part, expected, rtol=1e-3, atol=1e-2)
        elif (part.view(torch.uint8) != expected.view(torch.uint8)).float().mean() > 0.05:
            raise AssertionError(f"{case}: the compiled output is wrong")


def measure(case: Case, ceiling: float, rotation_bytes: int) -> str:
    compiled = case.compile()
    first = case.draw_inputs()
    moved = sum(part.nbytes for part in first + compiled(*first) if torch.is_tensor(part))
    inputs = [case.draw_inputs() for _ in range(max(2, math.ceil(rotation_bytes / moved)))]
    seconds, output = replay(lambda i: compiled(*inputs[i]), len(inputs))
    check(case, output, MODES[case.mode](*inputs[-1]))
    median = statistics.median(seconds)
    rate, spread = moved / median, (max(seconds) - min(seconds)) / median
    figures = f"{median * 1e6:.2f},{rate / 1e9:.1f},{rate / ceiling:.3f},{spread:.3f}"
    return f"{case.mode},{case.shape},{case.dtype},e4m3,{figures}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for flag, default in {
        "shapes": ["8192x8192"],
        "dtypes": ["bf16"],
        "modes": MXFP8_MODES,
    }.items():
        parser.add_argument(f"--{flag}", type=lambda text: text.split(","), default=list(default))
    parser.add_argument("--rotation_gib", type=int, default=1)
    flags = parser.parse_args()
    cases = [Case(*each) for each in itertools.product(flags.shapes, flags.dtypes, flags.modes)]

    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    with multiprocessing.get_context("spawn").Pool(min(len(cases), os.cpu_count(), 14)) as pool:
        pool.map(fill_compile_cache, cases, chunksize=1)

    ceiling = copy_rate()
    print(f"# torchao, {torch.cuda.get_device_name()}; a copy runs at {ceiling / 1e9:.1f} GB/s")
    print("mode,shape,dtype,element,microseconds,gb_per_second,of_copy,spread")
    for case in cases:
        print(measure(case, ceiling, flags.rotation_gib << 30), flush=True)


if __name__ == "__main__":
    main()
