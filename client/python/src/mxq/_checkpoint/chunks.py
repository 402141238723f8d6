"""What is done to a chunk without a server. Its libraries load only for those who save or load."""

from functools import cache
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from mxq import _dtypes
from mxq._dtypes import Dtype
from mxq._errors import CheckpointError
from mxq._plan import BLOCK
from mxq._tensors import Bytes

_SCALE_BIAS = 127
_NAN_SCALE = 255


def checksum(content: bytes | memoryview) -> str:
    import xxhash

    return xxhash.xxh3_64_hexdigest(content)


def split_planes(values: Bytes, width: int, rotated: bool) -> Bytes:
    """A float's high byte takes few values, which zstd can use only if they stand together."""
    if rotated:
        values = _rotate(values, left=1)
    return np.concatenate([values[plane::width] for plane in range(width)])


def join_planes(planes: Bytes, width: int, rotated: bool) -> Bytes:
    values = np.empty_like(planes)
    for index, plane in enumerate(planes.reshape(width, -1)):
        values[index::width] = plane
    return _rotate(values, left=15) if rotated else values


def _rotate(values: Bytes, left: int) -> Bytes:
    bits = values.view(np.uint16)
    rotated: Bytes = np.bitwise_or(bits << left, bits >> 16 - left).view(np.uint8)
    return rotated


def pack(payload: Bytes, run_bytes: int) -> Bytes:
    """One zstd frame, in which each `run_bytes` are coded apart."""
    import zstandard

    # Weights have few repeats. Chance matches would make entropy coding both worse and slower.
    parameters = zstandard.ZstdCompressionParameters.from_level(1, min_match=7, hash_log=6)
    packer = zstandard.ZstdCompressor(compression_params=parameters).compressobj(payload.size)
    blocks = []
    for start in range(0, payload.size, run_bytes):
        blocks.append(packer.compress(payload[start : start + run_bytes].data))
        blocks.append(packer.flush(zstandard.COMPRESSOBJ_FLUSH_BLOCK))
    return np.frombuffer(b"".join([*blocks, packer.flush()]), np.uint8)


def unpack(frame: Bytes, payload_bytes: int) -> Bytes:
    import zstandard

    try:
        if zstandard.frame_content_size(frame.data) != payload_bytes:
            raise CheckpointError("a zstd frame is invalid: it has the wrong size")
        payload = zstandard.ZstdDecompressor().decompress(frame.data, allow_extra_data=False)
    except zstandard.ZstdError as error:
        raise CheckpointError(f"a zstd frame is invalid: {error}") from None
    return np.frombuffer(payload, np.uint8)


def dequantize(payload: Bytes, count: int, dtype: Dtype) -> Bytes:
    """`count` e4m3 values and then their scales, to the very bytes that a server would give."""
    data, scales = payload[:count], payload[count:]
    keys = np.repeat(scales.astype(np.uint16) << 8, BLOCK)[:count]
    keys |= data
    return _decoding_table(dtype).take(keys).view(np.uint8)


@cache
def _decoding_table(dtype: Dtype) -> NDArray[Any]:
    """The bits of each value, by its scale and then its code."""
    every_byte = np.arange(256, dtype=np.uint8)
    with np.errstate(all="ignore"):
        codes = every_byte.view(_dtypes.E4M3.numpy).astype(np.float64)
        exact = np.ldexp(codes, np.arange(256)[:, None] - _SCALE_BIAS)
        largest = float(ml_dtypes.finfo(dtype.numpy).max)
        table = exact.clip(-largest, largest).astype(dtype.numpy).view(dtype.carrier)
    table[_NAN_SCALE, :] = table[:, np.isnan(codes)] = np.iinfo(dtype.carrier).max
    return table.reshape(-1)
