from urllib.parse import urlsplit

import pytest

from tests.quarantine.support import Listener, open_site
from tests.rigs.machine import output_of


@pytest.fixture
def listener():
    with Listener() as server:
        yield server


@pytest.fixture
def database_url(postgresql):
    """Dropping the database before its files have reached the disk is far quicker than removing them at the end."""
    url = postgresql.fresh_database()
    yield url
    name = urlsplit(url).path.lstrip("/")
    output_of(postgresql.programs / "psql", "-X", postgresql.url, "-c", f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture(params=["sqlite", "postgresql"])
def site(request, tmp_path, listener):
    url = request.getfixturevalue("database_url") if request.param == "postgresql" else None
    site = open_site(tmp_path / "store", url, listener)
    yield site
    site.close()


@pytest.fixture
def two_hosts(database_url, tmp_path, listener):
    hosts = [open_site(tmp_path / name, database_url, listener) for name in ("first", "second")]
    yield hosts
    for host in hosts:
        host.close()
