import threading

import grpc
import pytest

from support import reference, tensors
from support.wire import messages, services, spec


@pytest.fixture(scope="session")
def channel(server):
    """A default channel, as a stock client has."""
    with grpc.insecure_channel(server.address) as opened:
        yield opened


@pytest.fixture(scope="session")
def stub(channel):
    return services.QuantizationServiceStub(channel)


@pytest.fixture(scope="session")
def values():
    """A tensor of a few slabs."""
    return tensors.gaussian(1500, 4096)


@pytest.fixture(scope="session")
def expected(values):
    """Its rowwise data."""
    return reference.quantize(values)[0].tobytes()


@pytest.fixture
def stall():
    """stall(stubs) opens a call that sends no bytes. By default it holds four slabs."""
    released = threading.Event()

    def requests(values):
        yield messages.StreamQuantizeRequest(spec=spec(values))
        released.wait(120)

    def start(stubs, admitted=True, values=1 << 30):
        call = stubs.quantization.StreamQuantize(requests(values))
        if admitted:
            assert next(call).HasField("header")
        return call

    yield start
    released.set()
