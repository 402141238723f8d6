"""`load` refuses files past the limits in 1 GiB, and keeps any name as text."""

import json

import pytest
import xxhash

import mxq
from support import tensors
from support.compressed import File
from support.limits import MAX_TEXT_BYTES, cap_memory, header, nested
from support.tensors import assert_identical, gaussian

REFUSE = """
import sys, mxq
try:
    mxq.load(sys.argv[1], framework="numpy")
except mxq.CheckpointError as error:
    print(error)
"""


def compressed(later="0", **fields):
    """A header with a right checksum of a manifest that has the JSON `later` in it."""
    manifest = json.dumps({"version": 1, "chunk_bytes": 128, "tensors": {}} | fields)
    text = f'{manifest[:-1]}, "later": {later}}}'
    checksum = xxhash.xxh3_64_hexdigest(text.encode())
    metadata = {"mxq.compressed": text, "mxq.compressed.checksum": checksum}
    return json.dumps({"__metadata__": metadata})


@pytest.mark.parametrize(
    ("make_header", "cause"),
    [
        (lambda: header().ljust(MAX_TEXT_BYTES + 1), "the limit is 100000000"),
        (lambda: header(extra=nested(49_000_000)), "nested more than 64 deep"),
        (lambda: compressed(metadata={"mxq.state": nested(9_000_000)}), "the state is invalid"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_past_a_limit(python, path, make_header, cause):
    tensors.save_raw(path, make_header())
    message = python("-c", REFUSE, path, preexec_fn=cap_memory)
    path.unlink()
    assert cause in message


def test_any_name_comes_back_and_stays_text_in_errors(client, path):
    state = {"\x1b[2J\r\n\x00\x9b\u202e \"'\\ ../../x": gaussian(8)}
    client.save(state, path)
    assert_identical(mxq.load(path), state)
    tensors.flip_bit(path, 8 + len(File.read(path).header))
    with pytest.raises(mxq.CheckpointError, match=r"\\x1b\[2J.*it is damaged") as caught:
        mxq.load(path)
    assert str(caught.value).isprintable()
