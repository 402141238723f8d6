"""Dependencies point one way."""

import re

import pytest

from support.programs import REPOSITORY

# Each layer, and those that it may include besides itself. A file is in the first that fits.
LAYERS = {
    "kernels/format/": [],
    "kernels/plan/": ["kernels/format/"],
    "kernels/cpu/": ["kernels/"],
    "kernels/gpu/": ["kernels/"],
    "kernels/pipeline/": ["kernels/"],
    "engine/devices/open_device.cc": ["kernels/cpu/", "kernels/gpu/"],
    "kernels/": ["kernels/plan/"],
    "v1/": [],  # Generated.
    "proto/": ["kernels/plan/", "v1/"],
    "server/": ["kernels/pipeline/", "proto/"],
    "client/cpp/embedded.cc": ["client/cpp/", "kernels/pipeline/"],
    "client/cpp/": ["proto/"],
    "client/checkpoint/model/": ["client/checkpoint/"],
    "client/checkpoint/compress/": ["client/checkpoint/model/"],
    "client/checkpoint/convert/": ["client/checkpoint/model/"],
    "client/checkpoint/inspect/": ["client/checkpoint/compress/", "client/checkpoint/convert/"],
    "client/checkpoint/": ["client/cpp/"],
    "client/cli/": ["client/checkpoint/inspect/"],
    "tests/": [],
}

# Libraries, and where they may be named.
CONFINED = {
    r"grpc|google/protobuf": ("proto/", "server/", "client/cpp/"),
    r"cuda|hip/": ("kernels/gpu/runtime.h", "kernels/gpu/intrinsics.cuh"),
    r"hwy/": ("kernels/cpu/",),
    r"prometheus/": ("server/",),
}


def layer_of(path):
    return next(layer for layer in LAYERS if path.startswith(layer))


def reachable(layer):
    return {layer}.union(*map(reachable, LAYERS[layer]))


def may_include(path, header):
    if header.startswith("mxq/"):
        return layer_of(header.removeprefix("mxq/")) in reachable(layer_of(path))
    return all(path.startswith(at) for name, at in CONFINED.items() if re.match(name, header))


def includes(path):
    return re.findall(r'^#include ["<](.+)[">]', (REPOSITORY / path).read_text(), re.MULTILINE)


def all_includes(path):
    """Through our own headers too."""
    found, unread = set(), [path]
    while unread:
        for header in set(includes(unread.pop())) - found:
            found.add(header)
            unread += [header.removeprefix("mxq/")] if header.startswith("mxq/") else []
    return found


def sources(*suffixes):
    folders = ("kernels", "proto", "server", "client")
    paths = (path for folder in folders for path in (REPOSITORY / folder).rglob("*"))
    found = [str(path.relative_to(REPOSITORY)) for path in paths if path.suffix in suffixes]
    assert found
    return found


def test_each_file_includes_only_what_is_below_it():
    pairs = [
        (path, each) for path in sources(".h", ".cc", ".cuh", ".cu") for each in includes(path)
    ]
    assert [pair for pair in pairs if not may_include(*pair)] == []


def test_device_code_sees_only_the_format():
    allowed = re.compile(r"mxq/kernels/(format|gpu)/|(?!mxq/|absl/)")
    pairs = [(path, each) for path in sources(".cu") for each in all_includes(path)]
    assert [pair for pair in pairs if not allowed.match(pair[1])] == []


@pytest.mark.parametrize(
    ("path", "header"),
    [
        ("kernels/plan/plan.cc", "mxq/engine/devices/device.h"),
        ("engine/run.cc", "mxq/engine/devices/cpu_device.h"),
        ("engine/run.cc", "grpcpp/grpcpp.h"),
        ("server/server.cc", "mxq/client/cpp/client.h"),
        ("server/server.cc", "mxq/tests/harness/inputs.h"),
        ("client/cpp/remote.cc", "mxq/engine/devices/open_device.h"),
        ("checkpoint/compress/folder.cc", "mxq/checkpoint/convert/journal.h"),
        ("kernels/gpu/launch.cc", "cuda_runtime_api.h"),
    ],
)
def test_the_rules_refuse(path, header):
    assert not may_include(path, header)
