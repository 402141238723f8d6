"""All that mxq has for PyTorch. mxq._frameworks imports this once torch has been imported."""

from torch import Tensor, from_dlpack, from_numpy, get_num_threads

from mxq._torch import operators
from mxq._torch.gpu import run_on_gpu, wait_for_stream
from mxq._torch.mx_tensor import from_torchao, to_torchao
from mxq._torch.operators import is_watched
from mxq._torch.tensors import adopt, as_array, bits_for_other_threads, native, new_on_host

__all__ = [
    "Tensor",
    "adopt",
    "as_array",
    "bits_for_other_threads",
    "from_dlpack",
    "from_numpy",
    "from_torchao",
    "get_num_threads",
    "is_watched",
    "native",
    "new_on_host",
    "operators",
    "run_on_gpu",
    "to_torchao",
    "wait_for_stream",
]
