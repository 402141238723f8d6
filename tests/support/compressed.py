"""A second reader and writer of compressed files, from docs/compression.md alone."""

import io
import json
import struct
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import safetensors.numpy
import xxhash
import zstandard

from support import reference, tensors
from support.tensors import BF16, E4M3, STORED_TYPES

MAGIC = b"\x89MXQ\r\n\x1a\n"
FOOTER = struct.Struct("<16sQ8s")
TYPE_NAMES = {np.dtype(dtype): name for name, dtype in STORED_TYPES.items()}
REORDERINGS = "exact", "rotated", "text"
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


def words_of(values):
    return values.view(f"<u{values.itemsize}")


def planes_of(words):
    return words[:, None].view(np.uint8).T.tobytes()


def from_planes(payload, width):
    return payload.reshape(width, -1).T.flatten().view(f"<u{width}")


def order_by_exponent(base):
    words = words_of(base)
    return np.argsort(words << 1 >> (8 * words.itemsize - 8), kind="stable")


def round_to_e8m3(values):
    """Of finite values, to float32."""
    exact = values.astype(np.float64)
    step = np.exp2(np.maximum(np.frexp(exact)[1] - 4, -129))
    magnitude = np.clip(np.rint(abs(exact) / step) * step, 2.0**-129, 1.875 * 2.0**127)
    return np.copysign(np.where(exact == 0, 0, magnitude), exact).astype(np.float32)


def payload_of(values, encoding, base):
    words = words_of(values)
    match encoding:
        case "exact":
            return planes_of(words)
        case "rotated":
            return planes_of(words << 1 | words >> 15)
        case "text":
            return values.tobytes()
        case "difference":
            steps = (words - words_of(base)).view(f"<i{words.itemsize}")
            folded = words_of(np.where(steps < 0, ~(steps << 1), steps << 1))
            return planes_of(folded[order_by_exponent(base)])
        case "e8m3":
            bits = words_of(round_to_e8m3(values))
            halves = np.append(bits >> 28 & 8 | bits >> 20 & 7, [0] * (bits.size % 2)).astype(int)
            parts = bits >> 23, halves[::2] | halves[1::2] << 4
            return b"".join(part.astype(np.uint8).tobytes() for part in parts)
    quantized = reference.quantize(values - base if encoding == "mxfp8-change" else values)
    return b"".join(part.tobytes() for part in quantized)


def encode(values, encoding, zstd, base=None):
    if zstd:
        return zstandard.compress(payload_of(values, encoding, base))
    return values.tobytes() if encoding in REORDERINGS else payload_of(values, encoding, base)


def decode(chunk, encoding, dtype, count, base=None):
    scaled = count + -(-count // 32)
    plain_bytes = {"mxfp8": scaled, "mxfp8-change": scaled, "e8m3": count + -(-count // 2)}
    is_frame = len(chunk) != plain_bytes.get(encoding, count * dtype.itemsize)
    payload = np.frombuffer(zstandard.decompress(chunk) if is_frame else chunk, np.uint8)
    match encoding:
        case _ if encoding == "text" or (encoding in REORDERINGS and not is_frame):
            return payload.view(dtype)
        case "exact":
            return from_planes(payload, dtype.itemsize).view(dtype)
        case "rotated":
            words = from_planes(payload, 2)
            return (words >> 1 | words << 15).view(dtype)
        case "difference":
            folded = np.empty_like(words_of(base))
            folded[order_by_exponent(base)] = from_planes(payload, dtype.itemsize)
            return (words_of(base) + np.where(folded & 1, ~(folded >> 1), folded >> 1)).view(dtype)
        case "e8m3":
            halves = np.stack([payload[count:] & 15, payload[count:] >> 4], 1).ravel()[:count]
            exponents, halves = payload[:count].astype(np.uint32), halves.astype(np.uint32)
            bits = halves >> 3 << 31 | exponents << 23 | (halves & 7) << 20
            return (bits >> (32 - 8 * dtype.itemsize)).astype(f"<u{dtype.itemsize}").view(dtype)
    values = reference.dequantize(payload[:count].view(E4M3), payload[count:], dtype)
    return base + values if encoding == "mxfp8-change" else values


def opaque_arrays(content: bytes):
    whole = len(content) // 4 * 4
    return {
        "words": np.frombuffer(content[:whole], np.uint32),
        "rest": np.frombuffer(content[whole:], np.uint8),
    }


def base_arrays(place: Path, name, is_opaque):
    if place.is_dir():
        place = place / name if (place / name).exists() else place / f"{name}.mxq"
    if place.read_bytes().startswith(MAGIC):
        return File.read(place).arrays()
    return opaque_arrays(place.read_bytes()) if is_opaque else tensors.load(place)


@dataclass
class File:
    """A file of version 2 or 3, taken apart."""

    header: bytes
    body: bytes
    manifest: dict
    folder: Path | None = None

    @classmethod
    def of(cls, arrays, encodings, metadata=None, zstd=True, chunk_bytes=256, base=None):
        """`base` is a route to one, and its arrays."""
        route, bases = base or (None, {})
        original = safetensors.numpy.save(arrays, metadata)
        header = original[: 8 + struct.unpack_from("<Q", original)[0]]
        body, entries = [], []
        for name, array in arrays.items():
            encoding = encodings.get(name, "exact")
            chunks, befores = [], cut(bases.get(name, array), chunk_bytes)
            for values, before in zip(cut(array, chunk_bytes), befores, strict=True):
                plain, frame = (encode(values, encoding, packed, before) for packed in (0, 1))
                chunks.append(frame if zstd and len(frame) != len(plain) else plain)
            body += chunks
            entry = {"name": name, "encoding": encoding, "sizes": list(map(len, chunks))}
            entries.append(entry | {"checksums": list(map(checksum, chunks))})
            if name in bases:
                entries[-1]["base_checksums"] = [checksum(each.tobytes()) for each in befores]
        about_header = {"size": len(header), "checksum": checksum(header)}
        manifest = {"version": 2, "chunk_bytes": chunk_bytes, "header": about_header}
        manifest |= {"version": 3, "base": route} if base else {}
        return cls(header, b"".join(body), manifest | {"tensors": entries})

    @classmethod
    def read(cls, path: Path):
        content = path.read_bytes()
        expected, length, magic = FOOTER.unpack(content[-FOOTER.size :])
        assert content[:8] == magic == MAGIC
        text = content[-FOOTER.size - length : -FOOTER.size]
        assert checksum(text) == expected.decode()
        manifest = json.loads(text)
        about = manifest.get("header", {"size": 0, "checksum": checksum(b"")})
        header = content[8 : 8 + about["size"]]
        assert checksum(header) == about["checksum"]
        return cls(header, content[8 + len(header) : -FOOTER.size - length], manifest, path.parent)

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
            found[entry["name"]] = range(end, end := end + sum(entry.get("sizes", [])))
        return found

    def encodings(self) -> dict[str, set[str]]:
        found = {entry["name"]: entry.get("encoding", []) for entry in self.manifest["tensors"]}
        return {
            name: {each} if isinstance(each, str) else set(each) for name, each in found.items()
        }

    def arrays(self) -> dict[str, np.ndarray]:
        is_opaque = "opaque_bytes" in self.manifest
        if is_opaque:
            zeros = opaque_arrays(bytes(self.manifest["opaque_bytes"]))
            found = {name: array.copy() for name, array in zeros.items()}
        else:
            header = json.loads(self.header[8:])
            header.pop("__metadata__", None)
            found = {n: np.empty(t["shape"], STORED_TYPES[t["dtype"]]) for n, t in header.items()}
        read_base = cache(
            lambda name: base_arrays(self.folder / self.manifest["base"], name, is_opaque)
        )
        body = io.BytesIO(self.body)
        for entry in self.manifest["tensors"]:
            array = found[entry["name"]]
            if "same_as" in entry:
                array[...] = found[entry["same_as"]].reshape(array.shape)
                continue
            if "base_checksums" in entry:
                base = read_base(entry.get("base_file"))[entry["name"]]
                assert base.dtype == array.dtype or (base.dtype, array.dtype) == (BF16, np.float32)
                array[...] = base
            self._fill(array, entry, body)
        return found

    def _fill(self, array, entry, body):
        """If it has a base, the array starts as that."""
        targets = cut(array, self.manifest["chunk_bytes"])
        for i, (values, size) in enumerate(zip(targets, entry["sizes"], strict=True)):
            chunk = body.read(size)
            assert checksum(chunk) == entry["checksums"][i]
            encoding = entry["encoding"]
            encoding = encoding if isinstance(encoding, str) else encoding[i]
            if encoding in ("difference", "mxfp8-change"):
                assert checksum(values.tobytes()) == entry["base_checksums"][i]
            values[:] = decode(chunk, encoding, array.dtype, values.size, values)

    def content(self) -> bytes:
        """Of an opaque file."""
        return b"".join(array.tobytes() for array in self.arrays().values())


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
