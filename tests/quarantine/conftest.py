import pytest

from tests.quarantine.support import Listener, open_site


@pytest.fixture
def listener():
    with Listener() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def site(request, tmp_path, listener):
    url = request.getfixturevalue("postgresql").fresh_database() if request.param == "postgresql" else None
    site = open_site(tmp_path / "store", url, listener)
    yield site
    site.close()


@pytest.fixture
def two_hosts(postgresql, tmp_path, listener):
    url = postgresql.fresh_database()
    hosts = [open_site(tmp_path / name, url, listener) for name in ("first", "second")]
    yield hosts
    for host in hosts:
        host.close()
