"""What a server takes of its machine, and when it gives that back."""

import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.limits import needs_real_memory
from support.server import wait_until
from support.tools import unavailable
from support.wire import Stubs, messages

MIB = 1 << 20


@needs_real_memory
def test_memory_returns_after_a_burst_and_what_is_in_use_stays(start_server, values, expected):
    server = start_server("--device=cpu")
    stubs = Stubs(server)
    # Neither starts nor ends at a page's edge, and there is a gap on each side.
    names = [
        stubs.write(content).name for content in (bytes(5000), expected[:70_000], bytes(200 * MIB))
    ]
    with ThreadPoolExecutor(16) as pool:
        assert all(pool.map(lambda _: Stubs(server).quantize(values) == expected, range(32)))
    stubs.delete(names[0])
    stubs.delete(names[2])
    assert server.resident_memory() > 300 * MIB

    def has_returned():
        assert stubs.quantize(values[0, :32]) == expected[:32]  # A trickle is no burst.
        return server.resident_memory() < 64 * MIB

    wait_until(has_returned, server.resident_memory)
    assert stubs.read(names[1]) == expected[:70_000]
    assert stubs.quantize(values) == expected


@pytest.fixture
def container(tmp_path):
    """container(memberships, files) is a command under which a program sees those cgroups."""
    unshare = ["unshare", *([] if os.geteuid() == 0 else ["--map-root-user"]), "--mount"]
    if error := subprocess.run([*unshare, "true"], capture_output=True, text=True).stderr:
        unavailable(f"cannot make a mount namespace: {error}")

    def command(memberships, files):
        (tmp_path / "cgroup").write_text(memberships)
        for name, text in files.items():
            (tmp_path / "groups" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "groups" / name).write_text(text)
        script = (
            'mount -B "$0/cgroup" /proc/$$/cgroup; mount -B "$0/groups" /sys/fs/cgroup; exec "$@"'
        )
        return [*unshare, "sh", "-ec", script, tmp_path]

    return command


@pytest.mark.parametrize(
    ("memberships", "files"),
    [
        ("0::/pod\n", {"pod/cpu.max": "50000 100000", "pod/memory.max": str(1024 * MIB)}),
        (
            "2:memory:/pod\n1:cpu:/pod\n",
            {
                "cpu/pod/cpu.cfs_quota_us": "50000",
                "cpu/pod/cpu.cfs_period_us": "100000",
                "memory/pod/memory.limit_in_bytes": str(1024 * MIB),
            },
        ),
    ],
    ids=["v2", "v1"],
)
def test_defaults_follow_a_container(start_server, container, memberships, files):
    def info(*flags):
        server = start_server(*flags, under=container(memberships, files))
        return Stubs(server).quantization.GetServerInfo(messages.GetServerInfoRequest())

    by_default = info("--device=cpu")
    (device,) = by_default.devices
    assert device.description.startswith("1 threads")
    assert device.memory_bytes == 1024 * MIB
    assert (device.staging_limit_bytes, device.resident_limit_bytes) == (256 * MIB, 128 * MIB)
    assert by_default.limits.max_streams == 32

    two = info("--device=cpu,cpu")
    assert [each.staging_limit_bytes for each in two.devices] == [128 * MIB] * 2
    assert two.limits.max_streams == 32

    asked = info("--device=cpu", "--staging-mib=800", "--max-streams=200")
    assert (asked.devices[0].staging_limit_bytes, asked.limits.max_streams) == (800 * MIB, 200)


@pytest.mark.skipif(
    os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE") < 8192 * MIB, reason="needs 8 GiB"
)
def test_each_device_brings_room_for_its_own_streams(start_server, container):
    server = start_server("--device=cpu,cpu", under=container("0::/\n", {"memory.max": "max"}))
    info = Stubs(server).quantization.GetServerInfo(messages.GetServerInfoRequest())
    assert info.limits.max_streams == 256
