"""A second reader and writer of compressed files, from docs/compression.md alone."""

import json
import struct
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import safetensors.numpy
import xxhash
import zstandard

from support import reference, tensors
from support.tensors import E4M3, STORED_TYPES

MAGIC = b"\x89MXQ\r\n\x1a\n"
FOOTER = struct.Struct("<16sQ8s")
TYPE_NAMES = {np.dtype(dtype): name for name, dtype in STORED_TYPES.items()}
checksum = xxhash.xxh3_64_hexdigest


def file_checksum(content: bytes) -> str:
    piece = 16 << 20
    if len(content) <= piece:
        return checksum(content)
    pieces = (checksum(content[at : at + piece]) for at in range(0, len(content), piece))
    return checksum("".join(pieces).encode())


def cut(array, chunk_bytes):
    flat, step = array.reshape(-1), chunk_bytes // array.itemsize
    return [flat[at : at + step] for at in range(0, flat.size, step)]


def encode(values, encoding, zstd):
    if encoding == "mxfp8":
        payload = b"".join(part.tobytes() for part in reference.quantize(values))
    elif zstd:
        if encoding == "rotated":
            values = values.view(np.uint16) << 1 | values.view(np.uint16) >> 15
        payload = values[:, None].view(np.uint8).T.tobytes()
    else:
        payload = values.tobytes()
    return zstandard.compress(payload) if zstd else payload


def decode(chunk, encoding, dtype, count):
    payload_bytes = count + -(-count // 32) if encoding == "mxfp8" else count * dtype.itemsize
    is_frame = len(chunk) != payload_bytes
    payload = np.frombuffer(zstandard.decompress(chunk) if is_frame else chunk, np.uint8)
    if encoding == "mxfp8":
        return reference.dequantize(payload[:count].view(E4M3), payload[count:], dtype)
    if is_frame:
        payload = payload.reshape(dtype.itemsize, -1).T.flatten()
    if is_frame and encoding == "rotated":
        payload = payload.view(np.uint16) >> 1 | payload.view(np.uint16) << 15
    return payload.view(dtype)


@dataclass
class File:
    """A file of version 2, taken apart."""

    header: bytes
    body: bytes
    manifest: dict

    @classmethod
    def of(cls, arrays, encodings, metadata=None, zstd=True, chunk_bytes=256):
        original = safetensors.numpy.save(arrays, metadata)
        header = original[: 8 + struct.unpack_from("<Q", original)[0]]
        body, entries = [], []
        for name, array in arrays.items():
            encoding = encodings.get(name, "exact")
            chunks = []
            for values in cut(array, chunk_bytes):
                plain, frame = encode(values, encoding, False), encode(values, encoding, True)
                chunks.append(frame if zstd and len(frame) != len(plain) else plain)
            body += chunks
            entry = {"name": name, "encoding": encoding, "sizes": list(map(len, chunks))}
            entries.append(entry | {"checksums": list(map(checksum, chunks))})
        about_header = {"size": len(header), "checksum": checksum(header)}
        manifest = {"version": 2, "chunk_bytes": chunk_bytes, "header": about_header}
        return cls(header, b"".join(body), manifest | {"tensors": entries})

    @classmethod
    def read(cls, path: Path):
        content = path.read_bytes()
        expected, length, magic = FOOTER.unpack(content[-FOOTER.size :])
        assert content[:8] == magic == MAGIC
        text = content[-FOOTER.size - length : -FOOTER.size]
        assert checksum(text) == expected.decode()
        manifest = json.loads(text)
        body_start = 8 + manifest["header"]["size"]
        assert checksum(content[8:body_start]) == manifest["header"]["checksum"]
        return cls(content[8:body_start], content[body_start : -FOOTER.size - length], manifest)

    def write(self, path: Path) -> Path:
        text = json.dumps(self.manifest).encode()
        footer = FOOTER.pack(checksum(text).encode(), len(text), MAGIC)
        path.write_bytes(MAGIC + self.header + self.body + text + footer)
        return path

    @property
    def metadata(self) -> dict[str, str]:
        return json.loads(self.header[8:]).get("__metadata__", {})

    def ranges(self) -> dict[str, range]:
        """Where in the file each tensor's chunks are."""
        found, end = {}, 8 + len(self.header)
        for entry in self.manifest["tensors"]:
            found[entry["name"]] = range(end, end := end + sum(entry["sizes"]))
        return found

    def arrays(self) -> dict[str, np.ndarray]:
        header, found, end = json.loads(self.header[8:]), {}, 0
        for entry in self.manifest["tensors"]:
            about = header[entry["name"]]
            array = found[entry["name"]] = np.empty(about["shape"], STORED_TYPES[about["dtype"]])
            targets = cut(array, self.manifest["chunk_bytes"])
            for values, size, want in zip(targets, entry["sizes"], entry["checksums"], strict=True):
                chunk = self.body[end : (end := end + size)]
                assert checksum(chunk) == want
                values[:] = decode(chunk, entry["encoding"], array.dtype, values.size)
        return found


def write_version_1(path, arrays, lossy, metadata=None, zstd=True, chunk_bytes=256, **changes):
    stored, entries = {}, {}
    for name, array in arrays.items():
        encoding = "mxfp8" if name in lossy else "exact"
        chunks = [encode(values, encoding, zstd) for values in cut(array, chunk_bytes)]
        entry = {"dtype": TYPE_NAMES[array.dtype], "shape": array.shape, "encoding": encoding}
        if zstd:
            entry["frames"] = list(map(len, chunks))
            stored[f"zstd/{name}"] = np.frombuffer(b"".join(chunks), np.uint8)
        elif name in lossy:
            data, stored[f"scales/{name}"] = reference.quantize(array.ravel())
            stored[f"data/{name}"] = data.reshape(array.shape)
        else:
            stored[f"exact/{name}"] = array
        entries[name] = (
            entry | {"checksums": list(map(checksum, chunks))} | changes.get("entry", {})
        )
    manifest = {"version": 1, "zstd": zstd, "chunk_bytes": chunk_bytes, "metadata": metadata or {}}
    text = json.dumps(manifest | {"tensors": entries} | changes.get("manifest", {}))
    keys = {"mxq.compressed": text, "mxq.compressed.checksum": checksum(text.encode())}
    return tensors.save(path, stored, keys)
