"""Site-wide locks on a real PostgreSQL, directly and behind PgBouncer, and URLs that name several servers."""

import time
from contextlib import ExitStack, closing

import pytest
import sqlalchemy as sa

from milterd.config import Config
from milterd.errors import MilterdError
from milterd.storage.database import DatabaseError
from milterd.storage.engines import name_without_secrets, postgresql_engine
from milterd.storage.site import Site
from milterd.storage.state import Value
from tests import made_up
from tests.rigs.daemon import Milterd, run_milterd
from tests.rigs.machine import LOOPBACK, free_port, wait_until
from tests.rigs.postgresql import USER, PgBouncer, PostgreSQL

NUMBER = Value("number", 0)


@pytest.fixture
def host(tmp_path):
    """host(name, url) opens the database as a host with a store of its own."""
    with ExitStack() as stack:
        yield lambda name, url: stack.enter_context(closing(Site(Config(str(tmp_path / name), url)))).database


@pytest.fixture(params=["direct", "pgbouncer"])
def url(request, postgresql):
    if request.param == "direct":
        yield postgresql.fresh_database()
    else:
        with PgBouncer(postgresql) as pooler:
            yield pooler.pooled(postgresql.fresh_database())


def is_free(database):
    with database.lock("trainer", wait=False) as taken:
        return taken


def write(database, number):
    with database.writing() as connection:
        NUMBER.set(connection, number)


def read(database):
    with database.reading() as connection:
        return NUMBER.get(connection)


def test_one_host_at_a_time_has_a_lock(host, url):
    first, second = host("first", url), host("second", url)
    for number in range(10):  # Often enough for psycopg to start preparing statements, if it were allowed to.
        with first.lock("trainer"):
            assert not is_free(second)
            write(first, number)
            assert read(second) == number
        assert is_free(second)


def test_a_lock_outlasts_the_servers_idle_timeouts(host, postgresql):
    limits = "-c idle_session_timeout=200 -c idle_in_transaction_session_timeout=200"
    url = postgresql.fresh_database()
    first, second = host("first", f"{url}&options={limits}"), host("second", url)
    write(second, 0)
    with first.lock("trainer"):
        time.sleep(0.5)
        assert not is_free(second)
        first.check_locks()


def test_a_host_that_has_lost_its_lock_cannot_write(host, url):
    first, second = host("first", url), host("second", url)
    write(first, 1)
    with first.lock("trainer"):
        with pytest.raises(DatabaseError, match="lost the trainer lock"), first.writing() as connection:
            NUMBER.set(connection, 2)
            with second.reading() as other:
                holder = "SELECT pid FROM pg_locks WHERE locktype = 'advisory' AND pid <> :writer"
                writer = connection.scalar(sa.text("SELECT pg_backend_pid()"))
                other.execute(sa.text(f"SELECT pg_terminate_backend(({holder}))"), {"writer": writer})
            wait_until(lambda: is_free(second), "the lock to be lost")
        with pytest.raises(DatabaseError, match="lost the trainer lock"):
            write(first, 3)
    assert read(second) == 1
    with first.lock("trainer"):
        write(first, 4)


def test_a_lock_that_pgbouncer_ends_is_noticed(host, postgresql):
    url = postgresql.fresh_database()
    with PgBouncer(postgresql, "idle_transaction_timeout = 1") as pooler:
        first, second = host("first", pooler.pooled(url)), host("second", url)
        write(second, 1)
        with first.lock("trainer"):
            wait_until(lambda: is_free(second), "PgBouncer to end the transaction")
            with pytest.raises(DatabaseError, match="idle_transaction_timeout"):
                write(first, 2)


def test_a_site_moves_learns_and_is_saved_through_pgbouncer(postgresql, trained_store, tmp_path):
    with PgBouncer(postgresql) as pooler:
        url = pooler.pooled(postgresql.fresh_database())
        run_milterd("database", "move", url, "--store", trained_store)
        with Milterd(trained_store, {"database": url}) as milter:
            milter.run("learn", "--spam", stdin=made_up.message(True, 9000))
            milter.wait_for_log("published model")
            milter.run("database", "backup", tmp_path / "backup.zip")
            assert "failed" not in milter.log


class Listening(PostgreSQL):
    def __init__(self, *options):
        super().__init__()
        self.port, self._options = free_port(), options

    def command(self):
        return [*super().command(), "-h", LOOPBACK, "-p", self.port, *self._options]

    def _url_of(self, database):
        return f"postgresql://{USER}@{LOOPBACK}:{self.port}/{database}"


def test_a_failover_url_passes_over_servers_that_are_down_or_read_only(host):
    with Listening("-c", "default_transaction_read_only=on") as standby, Listening() as primary:
        servers = ",".join(f"{LOOPBACK}:{port}" for port in (free_port(), standby.port, primary.port))
        write(host("first", f"postgresql://{USER}@{servers}/postgres"), 7)
        assert read(host("second", primary.url)) == 7


@pytest.mark.parametrize(
    ("url", "hosts", "ports"),
    [
        ("postgresql://me:secret@h1:5432,h2:5433/mail?sslmode=require", "h1,h2", "5432,5433"),
        ("postgres://me:se,cr%40et@h1,h2:5433/mail", "h1,h2", "5432,5433"),
        ("postgresql://me:secret@[2001:db8::1]:5433,[2001:db8::2]/mail", "2001:db8::1,2001:db8::2", "5433,5432"),
        ("postgresql://me@/mail?host=h1,h2&port=1,2&password=secret", "h1,h2", "1,2"),
        ("postgresql://h1:1,h2:2/mail?user=me@example.com", "h1,h2", "1,2"),
    ],
)
def test_each_form_of_a_list_of_servers_is_read(url, hosts, ports):
    engine = postgresql_engine(url)
    _, options = engine.dialect.create_connect_args(engine.url)
    assert (options["host"], options["port"], options["dbname"]) == (hosts, ports, "mail")
    assert options["target_session_attrs"] == "read-write"
    assert hosts in name_without_secrets(engine)
    assert "se" not in name_without_secrets(engine)


@pytest.mark.parametrize(
    "url", ["postgresql://me@h1:x,h2/mail", "postgresql://me@h1:99999,h2/mail", "postgresql://h:x/mail"]
)
def test_a_malformed_url_is_refused(url):
    with pytest.raises(MilterdError, match="malformed"):
        postgresql_engine(url)
