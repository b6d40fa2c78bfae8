import sqlite3
from contextlib import closing

import pytest

from milterd.config import Config
from milterd.errors import MilterdError
from milterd.storage.files import file_lock
from milterd.storage.site import Site


def test_the_database_is_not_converted_under_an_earlier_daemon(tmp_path):
    site = Site(Config(store=str(tmp_path)))
    with closing(sqlite3.connect(site.store.database)) as file:
        file.executescript("CREATE TABLE alembic_version (version_num); INSERT INTO alembic_version VALUES ('0008')")

    # This lock is all that a released daemon shows of itself.
    with file_lock(site.store.locks / "daemon"), pytest.raises(MilterdError, match="restart"), site.database.reading():
        pass

    assert site.database.stored_schema() == "0008"
