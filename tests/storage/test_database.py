import sqlite3
from contextlib import closing

import pytest

from milterd.config import Config
from milterd.errors import MilterdError
from milterd.storage.files import file_lock
from milterd.storage.site import Site
from tests.rigs.machine import output_of


def test_the_database_is_not_converted_under_an_earlier_daemon(tmp_path):
    site = Site(Config(store=str(tmp_path)))
    with closing(sqlite3.connect(site.store.database)) as file:
        file.executescript("CREATE TABLE alembic_version (version_num); INSERT INTO alembic_version VALUES ('0008')")

    # This lock is all that a released daemon shows of itself.
    with file_lock(site.store.locks / "daemon"), pytest.raises(MilterdError, match="restart"), site.database.reading():
        pass

    assert site.database.stored_schema() == "0008"


def test_an_unescaped_password_is_refused_and_not_shown(tmp_path):
    with pytest.raises(MilterdError, match="%40") as refusal:
        Site(Config(store=str(tmp_path), database=f"postgresql://milterd:my@secret@/mail?host={tmp_path}"))
    assert "secret" not in str(refusal.value)


def test_a_host_that_cannot_be_a_name_is_refused(tmp_path):
    site = Site(Config(store=str(tmp_path), database="postgresql://milterd@db..invalid/mail"))
    with pytest.raises(MilterdError, match="malformed host"):
        site.database.stored_schema()


def test_no_tables_are_made_in_a_database_that_lacks_letters(tmp_path, postgresql):
    create = "CREATE DATABASE narrow ENCODING 'LATIN1' TEMPLATE template0"
    output_of(postgresql.programs / "psql", "--no-psqlrc", "--dbname", postgresql.url, "--command", create)
    url = postgresql.url.replace("/postgres?", "/narrow?")

    with closing(Site(Config(store=str(tmp_path), database=url))) as site:
        with pytest.raises(MilterdError, match="LATIN1"), site.database.reading():
            pass
        assert site.database.stored_schema() is None
