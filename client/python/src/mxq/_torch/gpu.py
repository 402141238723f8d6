"""Launches a plan on PyTorch's current stream, with memory from its allocator."""

from typing import Any

import torch

from mxq import _native, _plans, _tensors
from mxq._errors import NotFoundError
from mxq._plans import Operand, Plan
from mxq._torch.tensors import NATIVE

_PLATFORM = "hip" if torch.version.hip else "cuda"
_ALIGNMENT = 16
_BORROWED = "_mxq_borrowed"


def _empty_strided(shape: Any, strides: Any, dtype: Any) -> Any:
    return torch.empty_strided(shape, strides, dtype=dtype, device="cuda")


# What the code from torch.compile calls. Each one's public twin takes about as long as a launch.
_allocate = getattr(torch._C._dynamo.guards, "_empty_strided_cuda", _empty_strided)
_current_device: Any = getattr(torch._C, "_cuda_getDevice", None)
_current_stream: Any = getattr(torch._C, "_cuda_getCurrentRawStream", None)


def run_on_gpu(plan: Plan, inputs: list[Any], alias: str) -> list[Any]:
    if _native.GPU_PLATFORM != _PLATFORM:
        raise NotFoundError(f"this build of mxq has no {_PLATFORM} back end; install one that has")
    device = inputs[0].get_device()
    if device != _current_device():
        with torch.cuda.device(device):
            return run_on_gpu(plan, inputs, alias)

    addresses, row_strides = [], []
    outputs: list[Any] = []
    must_wait = False
    for index, tensor in enumerate(inputs):
        stride = 0
        must_wait |= hasattr(tensor, _BORROWED)
        if not tensor.is_contiguous():
            inputs[index], stride = _in_rows(tensor, plan.inputs[index])
        addresses.append(inputs[index].data_ptr())
        row_strides.append(stride)
    for name, dtype, shape, strides, _ in plan.outputs:
        output: Any = outputs[0] if name == alias else _allocate(shape, strides, NATIVE[dtype])
        outputs.append(output)
        addresses.append(output.data_ptr())
    if plan.report_errors:
        dtype, shape = _plans.REPORT
        outputs.append(inputs[0].new_zeros(shape, dtype=NATIVE[dtype]))
        addresses.append(outputs[-1].data_ptr())
    workspace = scratch = 0
    if size := plan.scratch_bytes + plan.workspace_bytes:
        # The allocator gives it next only to later work on this stream.
        memory = _allocate((size + _ALIGNMENT,), (1,), torch.uint8)
        scratch = memory.data_ptr()
        workspace = scratch + -(-plan.scratch_bytes // _ALIGNMENT) * _ALIGNMENT
    _native.launch_on_gpu(
        plan.native, addresses, row_strides, workspace, scratch, _current_stream(device)
    )
    if must_wait:
        torch.cuda.current_stream().synchronize()
    return outputs


def _in_rows(tensor: Any, operand: Operand) -> tuple[Any, int]:
    """The tensor and its row stride, or else a contiguous copy."""
    stride = (
        _tensors.row_stride(tensor.shape, tensor.stride()) if operand.takes_row_stride else None
    )
    return (tensor.detach().contiguous(), 0) if stride is None else (tensor, stride)


def borrow(foreign: Any) -> Any:
    """A third library knows nothing of PyTorch's stream, so a call on its memory has to wait."""
    tensor = torch.from_dlpack(foreign)
    setattr(tensor, _BORROWED, True)
    return tensor
