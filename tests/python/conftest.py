import contextlib
import os
import signal
import subprocess
import sys

import pytest

import mxq
from support.programs import BUILD_DIR

_CLIENT_VARIABLES = ("MXQ_SERVER", "MXQ_TLS", "MXQ_TOKEN_FILE")


@pytest.fixture(autouse=True, scope="session")
def _environment():
    """The developer's own variables must not draw the tests to a server that they did not start."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(_CLIENT_VARIABLES)]:
            patch.delenv(name)
        patch.setenv("PATH", str(BUILD_DIR), prepend=os.pathsep)
        patch.setenv("OMP_NUM_THREADS", "1")  # PyTorch's threads spin, and starve on busy cores.
        yield


@pytest.fixture(scope="session")
def client(server):
    with mxq.Client(server.address) as opened:
        yield opened


@pytest.fixture(params=["in process", "client"])
def engine(request):
    """What has quantize, dequantize, matmul and save: once mxq itself, and once a client."""
    return mxq if request.param == "in process" else request.getfixturevalue("client")


@pytest.fixture
def freeze():
    """`with freeze(server):` keeps it standing still."""

    @contextlib.contextmanager
    def frozen(server):
        server.process.send_signal(signal.SIGSTOP)
        try:
            os.waitid(os.P_PID, server.process.pid, os.WSTOPPED)  # Its threads stop one by one.
            yield
        finally:
            server.process.send_signal(signal.SIGCONT)

    return frozen


@pytest.fixture
def path(tmp_path):
    return tmp_path / "checkpoint.mxq"


@pytest.fixture
def python():
    """python(*arguments) runs a new interpreter, as users have it, and gives what it printed."""

    def run(*arguments, env=None, status=0, executable=sys.executable, **options):
        inherited = {k: v for k, v in os.environ.items() if k != "GRPC_ENABLE_FORK_SUPPORT"}
        result = subprocess.run(
            [executable, *arguments],
            env=inherited | (env or {}),
            capture_output=True,
            text=True,
            timeout=600,
            **options,
        )
        assert result.returncode == status, result.stdout + result.stderr
        return result.stdout

    return run
