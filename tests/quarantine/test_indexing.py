import errno
import shutil
import time
from pathlib import Path
from unittest.mock import Mock

import pytest
import sqlalchemy as sa

from milterd.errors import MilterdError
from milterd.quarantine import index, spool
from milterd.quarantine.expiry import TOMBSTONE_DAYS, expire
from milterd.quarantine.index import Filter
from milterd.quarantine.indexing import index_spool
from milterd.quarantine.review import review
from milterd.quarantine.spool import damage_note, damaged_folder
from milterd.storage import state
from milterd.storage.database import DatabaseError
from milterd.storage.files import finished_files
from tests import made_up
from tests.quarantine.support import DAY, entry_of, listed, open_site, put


def test_indexing_moves_files_and_counts_their_bytes(database):
    store, ids = database.store, [put(database, score=score) for score in (12.0, 8.5, 30.0)]

    assert listed(database) == [ids[1], ids[0], ids[2]]

    size = sum(path.stat().st_size for path in finished_files(store.held_indexed))
    with database.reading() as connection:
        assert index.usage(connection) == (3, size)
    assert int(store.held_bytes.read_bytes()) == size
    assert not finished_files(store.held_new)


def test_the_quota_counts_indexed_mail_and_deleting_frees_it(tmp_path):
    database, large = open_site(tmp_path, max_total_mb=1), b"Subject: large\n\n" + b"word\n" * 100_000
    first = put(database, large)
    index_spool(database)
    with pytest.raises(MilterdError, match="full"):
        put(database, large)

    list(review(database, "delete", [first], "ann"))

    assert [put(database, large)] == listed(database)


def test_holding_stops_when_too_many_messages_wait_for_the_database(tmp_path, monkeypatch):
    monkeypatch.setattr(spool, "MAX_UNINDEXED", 3)
    database = open_site(tmp_path)
    ids = {put(database) for _ in range(3)}
    with pytest.raises(MilterdError, match="3 held messages are already waiting"):
        put(database)
    assert set(listed(database)) == ids
    assert put(database) in listed(database)


def test_a_shortage_of_descriptors_does_not_condemn_a_file(tmp_path, monkeypatch):
    database = open_site(tmp_path)
    held_id = put(database)
    with monkeypatch.context() as patch, pytest.raises(OSError, match="Too many"):
        patch.setattr(Path, "read_bytes", Mock(side_effect=OSError(errno.EMFILE, "Too many open files")))
        index_spool(database)
    assert listed(database) == [held_id]


@pytest.mark.parametrize(
    "author",
    [
        "=?utf-8?q?Doe=2C_Jo?= <jo@example.net>",
        "=?utf-8?q?=3Cboss@example.test=3E?= <jo@example.net>",
        f"{'long ' * 60}<jo@example.net> (Jo)",
        "jo@example.net(<boss@example.test>)",
        '"Jo (" < jo@example.net > (via <boss@example.test>)',
    ],
)
def test_the_author_is_found_by_address_whatever_the_name(tmp_path, author):
    database = open_site(tmp_path)
    held_id = put(database, f"From: {author}\n\nhello".encode())
    assert [listed(database, sender=address) for address in ("jo@example.net", "boss@example.test")] == [[held_id], []]


def test_a_lost_index_is_rebuilt_from_the_spool(database):
    ids = {put(database) for _ in range(3)}
    index_spool(database)
    with database.writing() as connection:
        for table in (index.held, index.contents, index.families, state.state):
            connection.execute(table.delete())

    assert set(listed(database)) == ids
    assert all(index.read(database, entry_of(database, held_id))[0].id == held_id for held_id in ids)


def test_an_older_copy_of_the_database_neither_hides_nor_invents_mail(tmp_path):
    database = open_site(tmp_path / "store")
    deleted = put(database)
    index_spool(database)
    database.close()
    shutil.copy(database.store.database, tmp_path / "backup")
    list(review(database, "delete", [deleted], "ann"))
    later = put(database)
    index_spool(database)
    database.close()

    shutil.copy(tmp_path / "backup", database.store.database)

    assert listed(database) == [later]


def test_a_store_that_is_copied_elsewhere_keeps_its_held_mail(tmp_path):
    database = open_site(tmp_path / "old")
    held_id = put(database)
    index_spool(database)
    database.close()

    moved = open_site(shutil.copytree(tmp_path / "old", tmp_path / "new"))

    assert listed(moved) == [held_id]


def test_damaged_files_are_kept_and_reported_and_block_nothing(database, caplog):
    new = database.store.held_new
    good, newer, copied = put(database), put(database, format=2), put(database)
    (new / copied).rename(new / f"{copied}.bak")
    (new / "0000000000000001").write_bytes(b"")
    (new / "0000000000000002").write_bytes(b'{"id": "\xff"}\nSubject: x\r\n')
    (new / "folder").mkdir()

    assert listed(database) == [good]

    assert len(finished_files(damaged_folder(database.store))) == 5
    assert "5 damaged spool files" in damage_note(database.store)
    assert f"{newer} is damaged (a newer milterd wrote it)" in caplog.text
    (damaged_folder(database.store) / f"{copied}.bak").rename(new / copied)
    assert set(listed(database)) == {good, copied}


def test_a_file_cut_short_after_indexing_is_never_released(tmp_path, listener):
    database = open_site(tmp_path, listener=listener)
    cut, whole = put(database), put(database)
    index_spool(database)
    path = database.store.held_indexed / cut
    path.write_bytes(path.read_bytes()[:-20])

    first, second = review(database, "release", [cut, whole], "ann")

    assert (first.ok, second.ok, len(listener.received)) == (False, True, 1)
    assert "damaged" in first.note and path.exists()


def test_filters(database):
    ann = put(database, made_up.compose("Ann <ann@shop.example>", "50% off Straße", "x"), to=["Bob@example.test"])
    bounce = put(database, sender="", to=["jimbob@example.test", "eve@other.test"], score=20.0, age=3 * DAY)

    assert listed(database, search="STRASSE ann") == listed(database, search="%") == [ann]
    assert listed(database, search="_") == listed(database, search="\0 ' \udcff") == []
    assert listed(database, recipient="bob@example.test") == listed(database, sender="@shop.example") == [ann]
    assert listed(database, recipient="@example.test") == [ann, bounce]
    assert listed(database, recipient="ann@shop.example") == listed(database, sender="@shop") == []
    assert listed(database, sender="<>") == listed(database, min_score=20) == [bounce]
    assert listed(database, max_score=9) == listed(database, since=time.time() - DAY) == [ann]
    assert listed(database, before=time.time() - DAY) == listed(database, up_to=bounce) == [bounce]
    with pytest.raises(MilterdError, match="too long"):
        listed(database, search="word " * 11)


def test_near_copies_form_a_family_across_rounds_of_indexing(database):
    original = made_up.case("00-base-spam").read_bytes()
    first, other = put(database, original, score=11.0), put(database, score=10.0)
    index_spool(database)
    second = put(database, original.replace(b"midnight", b"noon"), score=9.5)
    third = put(database, original + b"ref 7\n", score=12.0)
    index_spool(database)

    with database.reading() as connection:
        found = index.find_families(connection, Filter(), "score", 10, 0)

    assert [(entry.id, messages) for entry, messages in found] == [(second, 3), (other, 1)]
    assert listed(database, family=first) == [second, first, third]


def test_any_host_releases_and_the_origin_then_removes_its_file(two_hosts, listener):
    origin, other = two_hosts
    held_id = put(origin)
    index_spool(origin)
    assert listed(other) == [held_id]

    assert next(review(other, "release", [held_id], "ann")).ok
    expire(other, time.time() + 2 * TOMBSTONE_DAYS * DAY)  # The origin may be away for longer than tombstones last.
    index_spool(origin, in_full=True)

    assert (listed(origin), finished_files(origin.store.held_indexed), len(listener.received)) == ([], [], 1)
    assert origin.store.held_bytes.read_bytes() == b"0"
    expire(other, time.time() + 2 * TOMBSTONE_DAYS * DAY)
    with other.reading() as connection:
        for table in (index.held, index.contents):
            assert connection.scalar(sa.select(sa.func.count()).select_from(table)) == 0


def test_a_file_restored_after_its_release_is_not_held_again(database):
    held_id = put(database)
    content = (database.store.held_new / held_id).read_bytes()
    index_spool(database)
    list(review(database, "release", [held_id], "ann"))

    (database.store.held_new / held_id).write_bytes(content)

    assert listed(database) == finished_files(database.store.held_indexed) == []


def test_the_shared_copy_outlives_the_origins_file(two_hosts):
    origin, other = two_hosts
    held_id = put(origin)
    index_spool(origin)
    (origin.store.held_indexed / held_id).unlink()
    index_spool(origin, in_full=True)

    assert index.read(other, entry_of(other, held_id))[0].id == held_id


def test_files_wait_on_disk_while_the_database_is_down(two_hosts, postgresql):
    origin, other = two_hosts
    index_spool(origin)
    postgresql.stop()
    try:
        held_id = put(origin)
        with pytest.raises(DatabaseError):
            index_spool(origin)
    finally:
        postgresql.start()

    assert listed(origin) == listed(other) == [held_id]
