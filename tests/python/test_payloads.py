"""The hand-written framing, against protobuf's own."""

import numpy as np
import pytest
from google.protobuf.message import DecodeError

from mxq import _memory, _payloads
from mxq.v1 import quantization_service_pb2 as api
from mxq.v1 import spec_pb2


@pytest.mark.parametrize("size", [0, 1, 125, 127, 128, 16383, 16384, 1 << 21])
def test_protobuf_reads_what_is_framed(size):
    content = np.arange(size).astype(np.uint8)
    message = _memory.join(_payloads.field(3, _payloads.field(1, content)))
    assert api.QuantizeRequest.FromString(message).values.content == content.tobytes()


def test_fields_come_in_any_order_and_among_unknown_ones():
    double, fixed32 = spec_pb2.ErrorReport(sum_squares=1.5).SerializeToString()[1:], b"abcd"
    unknown = b"\xc1\x3e" + double + b"\xcd\x3e" + fixed32
    pieces = [api.Chunk(content=b"xyz"), api.Chunk(offset=1 << 40), api.Chunk(part="PART_DBIAS")]
    message = unknown.join(piece.SerializeToString() for piece in pieces)
    want, fields = api.Chunk.FromString(message), _payloads.parse(message)
    assert [fields[1], fields[2], fields[3]] == [want.part, want.offset, want.content]


def test_a_message_that_is_cut_short_is_refused():
    message = api.Chunk(content=bytes(300)).SerializeToString()
    for end in range(1, len(message)):
        with pytest.raises(DecodeError):
            _payloads.parse(message[:end])
