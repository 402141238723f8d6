"""All that mxq has for PyTorch. mxq._frameworks imports this once torch has been imported."""

from torch import Tensor, from_numpy, get_num_threads

from mxq._torch import layers, operators, transfers
from mxq._torch.gpu import borrow, run_on_gpu
from mxq._torch.mx_tensor import from_torchao, to_torchao
from mxq._torch.operators import is_watched
from mxq._torch.tensors import adopt, as_array, bits_on_device, native, new_on_host, wait_for_device

__all__ = [
    "Tensor",
    "adopt",
    "as_array",
    "bits_on_device",
    "borrow",
    "from_numpy",
    "from_torchao",
    "get_num_threads",
    "is_watched",
    "layers",
    "native",
    "new_on_host",
    "operators",
    "run_on_gpu",
    "to_torchao",
    "transfers",
    "wait_for_device",
]
