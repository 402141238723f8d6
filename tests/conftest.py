"""Fixtures that run the programs in $MXQ_BUILD_DIR (build/) on $MXQ_TEST_DEVICE (cpu)."""

import os
import shutil
import signal

import pytest

# Before grpcio loads. It would restart its poller in a forked child, which can abort that child
# before it runs its program.
os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"

# A shell starts background jobs with SIGINT ignored, and the programs would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

pytest.register_assert_rewrite("support")

from support import models  # noqa: E402
from support.certificates import Authority  # noqa: E402
from support.programs import DEVICE, Mxq  # noqa: E402
from support.server import Server  # noqa: E402


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """One server for all the tests that leave it running. It must survive them."""
    shared = Server(tmp_path_factory.mktemp("server") / "log")
    yield shared
    assert shared.stop() == 0, shared.log()


@pytest.fixture
def start_server(tmp_path_factory):
    """start_server(*flags) gives a Server that lives until the test ends."""
    started = []

    def start(*flags: str, **options) -> Server:
        started.append(Server(tmp_path_factory.mktemp("server") / "log", *flags, **options))
        return started[-1]

    yield start
    for each in started:
        each.stop()


@pytest.fixture(scope="session")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("authority"))


@pytest.fixture(scope="session")
def embedded():
    """The command line with the engine in its own process."""
    return Mxq("--device", DEVICE)


@pytest.fixture(scope="session")
def remote(server):
    """The command line as a client of `server`."""
    return Mxq("--server", server.address)


@pytest.fixture(params=["embedded", "remote"])
def mxq(request):
    """The command line, once each way."""
    return request.getfixturevalue(request.param)


@pytest.fixture
def converted(embedded, tmp_path_factory):
    """converted(model, *flags) gives the files that one uninterrupted `mxq convert` makes."""

    def run(model, *flags):
        folder = tmp_path_factory.mktemp("converted")
        embedded.run("convert", model, folder, *flags)
        files = models.contents(folder)
        shutil.rmtree(folder)
        return files

    return run
