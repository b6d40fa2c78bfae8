import shutil

import pytest

from tests.dangers.site import MAIN_CF, POLICY, Site
from tests.rigs.daemon import Milterd
from tests.rigs.dns import Dnsmasq
from tests.rigs.postfix import Postfix
from tests.senders.proof.zone import SETTINGS, zone


@pytest.fixture(scope="package")
def dns():
    with Dnsmasq(zone(), SETTINGS) as server:
        yield server


@pytest.fixture(scope="package")
def mail(dns, trained_original, tmp_path_factory):
    """A site behind a real Postfix."""
    store = shutil.copytree(trained_original, tmp_path_factory.mktemp("dangers") / "store", symlinks=True)
    lists = {"client_blocklists": ["failing.example", "clients.example"], "domain_blocklists": ["domains.example"]}
    config = {"policy": POLICY, "dns": {"nameservers": [dns.nameserver], **lists}}
    with Milterd(store, config) as daemon, Postfix(daemon.address, main_cf=MAIN_CF) as postfix:
        yield Site(daemon, postfix)
