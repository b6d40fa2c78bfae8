import errno
import shutil
import time
from pathlib import Path
from unittest.mock import Mock

import pytest
import sqlalchemy as sa

from milterd.errors import MilterdError
from milterd.quarantine import arrivals, index, queries, spool
from milterd.quarantine.expiry import HISTORY_DAYS, expire
from milterd.quarantine.indexing import index_spool
from milterd.quarantine.search import Filter
from milterd.quarantine.spool import damage_note, damaged_folder
from milterd.references import message_of
from milterd.storage import state
from milterd.storage.database import DatabaseError
from milterd.storage.files import finished_files
from tests import made_up
from tests.quarantine.support import ADMIN, DAY, decide, entry_of, listed, open_site, put, put_hostile, states


def test_indexing_moves_files_and_counts_their_bytes(site):
    store, ids = site.store, [put(site, score=score) for score in (12.0, 8.5, 30.0)]

    assert listed(site) == [ids[1], ids[0], ids[2]]

    size = sum(path.stat().st_size for path in finished_files(store.held_indexed))
    with site.database.reading() as connection:
        assert index.usage(connection) == (3, size)
    assert int(store.held_bytes.read_bytes()) == size
    assert not finished_files(store.held_new)


def test_the_quota_counts_indexed_mail_and_deleting_frees_it(tmp_path):
    site, large = open_site(tmp_path, max_total_mb=1), b"Subject: large\n\n" + b"word\n" * 100_000
    first = put(site, large)
    index_spool(site)
    with pytest.raises(MilterdError, match="full"):
        put(site, large)

    decide(site, "delete", first)

    assert [put(site, large)] == listed(site)


def test_holding_stops_when_too_many_messages_wait_for_the_database(tmp_path, monkeypatch):
    monkeypatch.setattr(spool, "MAX_UNINDEXED", 3)
    site = open_site(tmp_path)
    ids = {put(site) for _ in range(3)}
    with pytest.raises(MilterdError, match="3 held messages are already waiting"):
        put(site)
    assert set(listed(site)) == ids
    assert put(site) in listed(site)


def test_a_shortage_of_descriptors_does_not_condemn_a_file(tmp_path, monkeypatch):
    site = open_site(tmp_path)
    held_id = put(site)
    with monkeypatch.context() as patch, pytest.raises(OSError, match="Too many"):
        patch.setattr(Path, "read_bytes", Mock(side_effect=OSError(errno.EMFILE, "Too many open files")))
        index_spool(site)
    assert listed(site) == [held_id]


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
    site = open_site(tmp_path)
    held_id = put(site, f"From: {author}\n\nhello".encode())
    assert [listed(site, sender=address) for address in ("jo@example.net", "boss@example.test")] == [[held_id], []]


def test_a_lost_index_is_rebuilt_from_the_spool(site):
    ids = {put(site) for _ in range(3)}
    index_spool(site)
    with site.database.writing() as connection:
        for table in (index.held, index.copies, index.contents, index.families, state.state):
            connection.execute(table.delete())

    assert set(listed(site)) == ids
    assert all(queries.read(site, entry_of(site, held_id))[0].id == held_id for held_id in ids)


def test_an_older_copy_of_the_database_neither_hides_nor_invents_mail(tmp_path):
    site = open_site(tmp_path / "store")
    deleted = put(site)
    index_spool(site)
    site.close()
    shutil.copy(site.store.database, tmp_path / "backup")
    decide(site, "delete", deleted)
    later = put(site)
    index_spool(site)
    site.close()

    shutil.copy(tmp_path / "backup", site.store.database)

    assert listed(site) == [later]


def test_a_store_that_is_copied_elsewhere_keeps_its_held_mail(tmp_path):
    site = open_site(tmp_path / "old")
    held_id = put(site)
    index_spool(site)
    site.close()

    moved = open_site(shutil.copytree(tmp_path / "old", tmp_path / "new"))

    assert listed(moved) == [held_id]


def test_damaged_files_are_kept_and_reported_and_block_nothing(site, caplog):
    new = site.store.held_new
    good, newer, copied = put(site), put(site, format=2), put(site)
    (new / copied).rename(new / f"{copied}.bak")
    (new / "0000000000000001").write_bytes(b"")
    (new / "0000000000000002").write_bytes(b'{"id": "\xff"}\nSubject: x\r\n')
    (new / "folder").mkdir()

    assert listed(site) == [good]

    assert len(finished_files(damaged_folder(site.store))) == 5
    assert "5 damaged spool files" in damage_note(site.store)
    assert f"{newer} is damaged (a newer milterd wrote it)" in caplog.text
    (damaged_folder(site.store) / f"{copied}.bak").rename(new / copied)
    assert set(listed(site)) == {good, copied}


def test_a_file_cut_short_after_indexing_is_never_released(tmp_path, listener):
    site = open_site(tmp_path, listener=listener)
    cut, whole = put(site), put(site)
    index_spool(site)
    path = site.store.held_indexed / cut
    path.write_bytes(path.read_bytes()[:-20])

    first, second = decide(site, "release", cut, whole)

    assert (first.ok, second.ok, len(listener.received)) == (False, True, 1)
    assert "damaged" in first.note and path.exists()


def test_filters(site):
    ann = put(site, made_up.compose("Ann <ann@shop.example>", "50% off Straße", "x"), to=["Bob@example.test"])
    bounce = put(site, sender="", to=["jimbob@example.test", "eve@other.test"], score=20.0, age=3 * DAY)

    assert listed(site, search="STRASSE ann") == listed(site, search="%") == [ann]
    assert listed(site, search="_") == listed(site, search="\0 ' \udcff") == []
    assert listed(site, recipient="bob@example.test") == listed(site, sender="@shop.example") == [ann]
    assert listed(site, recipient="@example.test") == [ann, bounce]
    assert listed(site, recipient="ann@shop.example") == listed(site, sender="@shop") == []
    assert listed(site, sender="<>") == listed(site, min_score=20) == [bounce]
    assert listed(site, max_score=9) == listed(site, since=time.time() - DAY) == [ann]
    assert listed(site, since=time.time() + 700 * 365 * DAY) == []
    assert listed(site, before=time.time() - DAY) == listed(site, up_to=bounce) == [bounce]
    with pytest.raises(MilterdError, match="too long"):
        listed(site, search="word " * 500)


def test_near_copies_form_a_family_across_rounds_of_indexing(site):
    original = made_up.case("00-base-spam").read_bytes()
    first, other = put(site, original, score=11.0), put(site, score=10.0)
    index_spool(site)
    second = put(site, original.replace(b"midnight", b"noon"), score=9.5)
    third = put(site, original + b"ref 7\n", score=12.0)
    index_spool(site)

    found = queries.page(site, ADMIN, Filter()).rows

    assert [(entry.id, messages) for entry, messages in found] == [(second, 3), (other, 1)]
    assert listed(site, family=first) == [second, first, third]


@pytest.mark.parametrize("worth_reading", [0, 1, 10])
def test_a_search_counts_all_its_matches_however_many_it_reads(site, monkeypatch, worth_reading):
    monkeypatch.setattr(queries, "_WORTH_READING", worth_reading)
    original = made_up.case("00-base-spam").read_bytes()
    for number in range(6):
        put(site, original if number in (0, 5) else None, score=8.0 + number, sender=f"bulk{number}@example.net")
    put(site, original)
    index_spool(site)

    page = queries.page(site, ADMIN, Filter(search="bulk"), size=1)

    assert (page.total, [row.messages for row in page.rows]) == (6, [2])


def test_any_host_releases_and_the_origin_then_removes_its_file(two_hosts, listener):
    origin, other = two_hosts
    held_id = put(origin)
    index_spool(origin)
    assert listed(other) == [held_id]

    assert decide(other, "release", held_id)[0].ok
    expire(other, time.time() + 2 * HISTORY_DAYS * DAY)  # The origin may be away for longer than history lasts.
    index_spool(origin, in_full=True)

    assert (listed(origin), finished_files(origin.store.held_indexed), len(listener.received)) == ([], [], 1)
    assert origin.store.held_bytes.read_bytes() == b"0"
    expire(other, time.time() + 2 * HISTORY_DAYS * DAY)
    with other.database.reading() as connection:
        for table in (index.held, index.copies, index.contents):
            assert connection.scalar(sa.select(sa.func.count()).select_from(table)) == 0


def test_a_file_restored_after_its_release_is_not_held_again(site):
    held_id = put(site)
    content = (site.store.held_new / held_id).read_bytes()
    index_spool(site)
    decide(site, "release", held_id)

    (site.store.held_new / held_id).write_bytes(content)

    assert listed(site) == finished_files(site.store.held_indexed) == []


def test_a_file_that_was_listed_but_not_yet_moved_keeps_what_became_of_its_copies(site):
    held_id = put(site, to=["ann@example.test", "bob@example.test"])
    decide(site, "delete", recipient="ann@example.test")

    (site.store.held_indexed / held_id).rename(site.store.held_new / held_id)
    index_spool(site, in_full=True)

    assert states(site, held_id) == {"ann": "deleted", "bob": "held"}


def test_the_shared_copy_outlives_the_origins_file(two_hosts):
    origin, other = two_hosts
    held_id = put(origin)
    index_spool(origin)
    (origin.store.held_indexed / held_id).unlink()
    index_spool(origin, in_full=True)

    assert queries.read(other, entry_of(other, held_id))[0].id == held_id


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


@pytest.mark.parametrize("step", ["read_outline", "shows_own_domain"])
def test_a_file_that_raises_anything_is_set_aside_and_strands_no_other(site, monkeypatch, caplog, step):
    raw = (made_up.case("00-base-spam").parent / "reading/crash-held.eml").read_bytes()
    first, bad, last = put(site, raw), put(site, b"Subject: culprit\n\nx\n", client_address="culprit"), put(site)
    real = getattr(arrivals, step)
    monkeypatch.setattr(arrivals, step, lambda *given: 1 / 0 if "culprit" in repr(given) else real(*given))

    assert listed(site) == [first, last]

    assert [path.name for path in finished_files(damaged_folder(site.store))] == [bad]
    assert "ZeroDivisionError" in caplog.text


def test_no_text_in_a_file_is_more_than_the_database_takes(site):
    odd = "\0" + "".join(map(chr, range(0x20000, 0x21000)))
    raw = f"From: {odd} <{odd}@{odd}>\nSubject: =?utf-7?q?+2AA-?= {odd}\nMessage-ID: {odd}\n\n".encode()
    ids = {put(site, raw, to=[f"{odd}@{odd}", odd], sender=odd, queue_id=odd, host=odd), put_hostile(site)}

    assert set(listed(site)) == ids


def test_a_colliding_id_overwrites_nothing(tmp_path):
    site = open_site(tmp_path)
    held_id = put(site, b"Subject: first\n\nx\n")
    for _ in ("waiting", "indexed"):
        with pytest.raises(MilterdError, match="another held message has the ID"):
            put(site, id=held_id)
        assert b"first" in message_of(site, held_id)
    assert not list(site.store.held_new.iterdir())


def test_a_colliding_id_on_another_host_is_set_aside(two_hosts):
    origin, other = two_hosts
    held_id = put(origin, b"Subject: first\n\nx\n")
    index_spool(origin)
    put(other, id=held_id)

    assert b"first" in message_of(other, held_id)
    assert "1 damaged spool file" in damage_note(other.store)
