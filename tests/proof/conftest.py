import pytest

from tests.proof.zone import SETTINGS, zone
from tests.rigs.dns import Dnsmasq


@pytest.fixture(scope="package")
def dns():
    with Dnsmasq(zone(), SETTINGS) as server:
        yield server
