"""Launches a plan on PyTorch's current stream, with memory from its allocator."""

from typing import Any

import torch

from mxq import _dtypes, _native, _plans, _tensors
from mxq._errors import NotFoundError
from mxq._plans import Plan
from mxq._torch.tensors import NATIVE

_PLATFORM = "hip" if torch.version.hip else "cuda"


def run_on_gpu(plan: Plan, inputs: list[Any]) -> list[Any]:
    if _native.GPU_PLATFORM != _PLATFORM:
        raise NotFoundError(f"this build of mxq has no {_PLATFORM} back end; install one that has")
    first = inputs[0]
    device = first.get_device()
    if device != torch._C._cuda_getDevice():
        with torch.cuda.device(device):
            return run_on_gpu(plan, inputs)

    addresses, strides = [], []
    for index, tensor in enumerate(inputs):
        stride: int | None = 0
        if not tensor.is_contiguous():
            is_scales = plan.inputs[index].dtype in _dtypes.SCALES
            stride = None if is_scales else _tensors.row_stride(tensor.shape, tensor.stride())
        if stride is None:
            inputs[index] = tensor.detach().contiguous()
        addresses.append(inputs[index].data_ptr())
        strides.append(stride or 0)

    outputs = [first.new_empty(shape, dtype=NATIVE[dtype]) for _, dtype, shape in plan.outputs]
    if plan.report_errors:
        dtype, shape = _plans.REPORT
        outputs.append(first.new_zeros(shape, dtype=NATIVE[dtype]))
    for output in outputs:
        addresses.append(output.data_ptr())
    # The allocator hands freed memory only to later work on the same stream.
    scratch = (
        first.new_empty(plan.workspace_bytes, dtype=torch.uint8) if plan.workspace_bytes else None
    )
    workspace = 0 if scratch is None else scratch.data_ptr()
    # As Triton does. torch.cuda.current_stream() takes longer than the launch.
    stream = torch._C._cuda_getCurrentRawStream(device)
    _native.launch_on_gpu(plan.native, addresses, strides, workspace, stream)
    return outputs


def wait_for_stream(device: Any) -> None:
    torch.cuda.current_stream(device).synchronize()
