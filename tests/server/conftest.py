import grpc
import pytest

from support.wire import services


@pytest.fixture(scope="session")
def channel(server):
    """A default channel, as a stock client has."""
    with grpc.insecure_channel(server.address) as opened:
        yield opened


@pytest.fixture(scope="session")
def stub(channel):
    return services.QuantizationServiceStub(channel)
