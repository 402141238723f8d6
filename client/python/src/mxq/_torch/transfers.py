"""Tensors on their way between a device and a checkpoint."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from mxq._dtypes import Dtype
from mxq._errors import InvalidArgumentError
from mxq._torch.tensors import native, wait_for_device


def copy_on_device(tensors: Sequence[Any]) -> list[Any]:
    copies = [each.clone(memory_format=torch.contiguous_format) for each in tensors]
    for device in _gpus_of(tensors):
        torch.cuda.current_stream(device).synchronize()
    return copies


def copy_to_host(tensors: Sequence[Any]) -> list[Any]:
    """As NumPy arrays. All work that writes to the tensors must have run.

    The copies have streams of their own and are enqueued one at a time, so they hold up neither
    another thread's kernels nor its own copies. PyTorch keeps their pinned memory for the next,
    since pinning takes many times as long as copying.
    """
    with ExitStack() as stack:
        for device in _gpus_of(tensors):
            # Or leaving the stream would go back to GPU 0, and make a context there.
            stack.enter_context(torch.cuda.device(device))
            stack.enter_context(torch.cuda.stream(_stream_for_copies(device)))
        return [read(each) for each in tensors]


def read(tensor: Any) -> NDArray[Any]:
    """A copy on the host. A GPU is several times as quick to fill pinned memory."""
    array: NDArray[Any] = _new_on_host(tensor).copy_(tensor).numpy()
    return array


def _gpus_of(tensors: Sequence[Any]) -> set[Any]:
    return {each.device for each in tensors if each.is_cuda}


@cache
def _stream_for_copies(device: Any) -> Any:
    return torch.cuda.Stream(device)


def _new_on_host(like: Any) -> Any:
    return torch.empty(like.shape, dtype=like.dtype, device="cpu", pin_memory=like.is_cuda)


def checked_device(device: object) -> Any:
    try:
        found = torch.empty(0, device=device).device
    except (AssertionError, RuntimeError, TypeError) as error:
        raise InvalidArgumentError(f"device is {device!r}: {error}") from None
    if found.type == "meta":
        raise InvalidArgumentError("device is 'meta', which holds no values")
    return found


def new_on_device(dtype: Dtype, shape: tuple[int, ...], device: Any) -> Any:
    tensor = torch.empty(shape, dtype=native(dtype), device=device)
    # Its memory's last owner may have work queued, and other threads will fill it.
    wait_for_device(tensor)
    return tensor


def writer_to(tensor: Any) -> Callable[[int, memoryview], None]:
    """What fills a contiguous tensor's bytes, from any thread."""
    flat = tensor.view(-1).view(torch.uint8)

    def write(start: int, piece: memoryview) -> None:
        with torch.inference_mode():  # The caller's thread may have made the tensor in that mode.
            target = flat[start : start + len(piece)]
            staged = _new_on_host(target)
            staged.numpy()[:] = np.frombuffer(piece, np.uint8)  # PyTorch would start threads.
            target.copy_(staged)

    return write
