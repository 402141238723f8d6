"""Dependencies point one way."""

import re

import pytest

from support.programs import REPOSITORY

# Each layer, and those that it may include besides itself. A file is in the first that fits.
LAYERS = {
    "base/": [],
    "kernels/format/": [],
    "kernels/plan/": ["base/", "kernels/format/"],
    "kernels/cpu/": ["kernels/plan/"],
    "kernels/gpu/": ["kernels/plan/"],
    "engine/devices/device.": ["kernels/plan/"],
    "engine/devices/open_device.h": ["engine/devices/device."],
    "engine/devices/": ["engine/devices/open_device.h", "kernels/cpu/", "kernels/gpu/"],
    "engine/memory/": ["engine/devices/device."],
    "engine/": ["engine/devices/open_device.h", "engine/memory/"],
    "v1/": [],  # Generated.
    "proto/": ["kernels/plan/", "v1/"],
    "server/limits.h": [],
    "server/options.h": ["engine/"],
    "server/resources/": ["server/limits.h", "server/options.h"],
    "server/telemetry/": ["engine/"],
    "server/backend.h": ["server/resources/", "server/telemetry/"],
    "server/net/": ["server/backend.h", "proto/"],
    "server/rpc/": ["server/net/"],
    "server/": ["server/rpc/"],
    "client/cpp/embedded.cc": ["client/cpp/", "engine/"],
    "client/cpp/": ["proto/"],
    "checkpoint/store/": ["base/"],
    "checkpoint/safetensors/": ["checkpoint/store/", "kernels/plan/"],
    "checkpoint/tasks/": ["checkpoint/safetensors/", "client/cpp/"],
    "checkpoint/quantized/": ["checkpoint/tasks/"],
    "checkpoint/model/": ["checkpoint/tasks/"],
    "checkpoint/compress/": ["checkpoint/model/"],
    "checkpoint/selection/": ["checkpoint/model/"],
    "checkpoint/convert/": ["checkpoint/quantized/", "checkpoint/selection/"],
    "checkpoint/inspect/": ["checkpoint/compress/", "checkpoint/convert/"],
    "client/cli/": ["checkpoint/inspect/"],
    "client/python/": ["client/cli/", "engine/devices/"],
    "tests/": [],
}

# Libraries, and where they may be named.
CONFINED = {
    r"grpc|google/protobuf": ("proto/", "server/", "client/cpp/"),
    r"cuda|hip/": ("kernels/gpu/runtime.h", "kernels/gpu/intrinsics.cuh"),
    r"hwy/": ("kernels/cpu/",),
    r"prometheus/|curl/": ("server/", "client/cli/job_metrics.cc"),
    r"nanobind/": ("client/python/",),
}

FOLDERS = sorted({layer.partition("/")[0] for layer in LAYERS} - {"v1", "tests"})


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
    paths = (path for folder in FOLDERS for path in (REPOSITORY / folder).rglob("*"))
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


def files_that_say(pattern, folder=""):
    paths = (path for path in sources(".h", ".cc") if path.startswith(folder))
    return {path for path in paths if re.search(pattern, (REPOSITORY / path).read_text())}


def test_only_the_kernels_know_a_block():
    knowing = files_that_say(r"\b(kBlockSize|ScaleGrid|kNanScale|ScaleBits)\b")
    # One defines safetensors' own float types. The other tells Python, for symbolic shapes.
    assert {path for path in knowing if not path.startswith("kernels/")} == {
        "checkpoint/safetensors/floats.cc",
        "client/python/native/plans.cc",
    }


def test_checkpoints_reach_files_only_through_storage():
    calls = r"<(dirent|fcntl|unistd)\.h>|<fstream>|<cstdio>|\bfs::|filesystem::(?!path\b)"
    assert files_that_say(calls, "checkpoint/") == {"checkpoint/store/local_storage.cc"}


def test_clang_tidy_reads_the_headers_of_each_folder():
    pattern = re.search("HeaderFilterRegex: '(.*)'", (REPOSITORY / ".clang-tidy").read_text())[1]
    assert [name for name in FOLDERS if not re.search(pattern, f"/mxq/{name}/a.h")] == []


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
        ("server/resources/intake.cc", "mxq/server/rpc/call.h"),
        ("checkpoint/store/file.cc", "mxq/checkpoint/tasks/task.h"),
        ("kernels/gpu/launch.cc", "cuda_runtime_api.h"),
    ],
)
def test_the_rules_refuse(path, header):
    assert not may_include(path, header)
