import pytest

from tests.rigs.dns import Dnsmasq
from tests.senders.support import zone


@pytest.fixture(scope="package")
def dns():
    with Dnsmasq(zone()) as server:
        yield server
