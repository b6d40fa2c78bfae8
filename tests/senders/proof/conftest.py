import pytest

from tests.rigs.dns import Dnsmasq
from tests.senders.proof.zone import SETTINGS, zone


@pytest.fixture(scope="package")
def dns():
    with Dnsmasq(zone(), SETTINGS) as server:
        yield server
