"""tests/upgrade opens whole sites. This covers what the released version did not record, on its own database."""

import json
import sqlite3
import tarfile
import time
from contextlib import closing

from milterd.mail.addresses import mailbox_of
from milterd.quarantine.digest import send_digests
from milterd.quarantine.expiry import expire
from milterd.quarantine.reviewers import Reviewer
from tests.quarantine.support import DAY, entry_of, listed, open_site
from tests.rigs.machine import CHECKOUT
from tests.upgrade.write_site import ANN, BOB


def change_old_store(folder, statement):
    """Unpack the released version's store, change its partly released message, and return that one's ID."""
    with tarfile.open(CHECKOUT / "tests/upgrade/0.1.0.tar.xz") as archive:
        archive.extraction_filter = lambda member, _: member  # The archive is our own.
        archive.extractall(folder, [member for member in archive if member.name.startswith("sqlite/")])
    held_id = json.loads((folder / "sqlite/said.json").read_text())["partly_released"]
    with closing(sqlite3.connect(folder / "sqlite/store/milterd.sqlite")) as old, old:
        old.execute(f"{statement} WHERE id = ?", [held_id])
    return held_id


def test_old_mail_enters_recipients_digests(tmp_path, listener):
    change_old_store(tmp_path, "UPDATE held SET listed = time")
    for path in (tmp_path / "sqlite/store/held/new").iterdir():  # Indexing would take this one for new mail.
        path.unlink()
    site = open_site(tmp_path / "sqlite/store", listener=listener, web_url="http://127.0.0.1:9811/", digest_to=())

    send_digests(site, time.time())

    assert [mail.recipients[0][9:-1] for mail in listener.received] == [ANN, mailbox_of(BOB)]


def test_an_old_digest_that_may_have_gone_unread_lets_nothing_expire(tmp_path, listener):
    held_id = change_old_store(tmp_path, "UPDATE held SET listed = time")
    site = open_site(tmp_path / "sqlite/store", listener=listener, digest_to=("it@example.test",))

    expire(site, entry_of(site, held_id).time + 40 * DAY)
    assert held_id in listed(site)

    send_digests(site, time.time())
    assert held_id.encode() in listener.received[0].data


def test_mail_that_was_released_to_one_and_then_deleted_shows_both(tmp_path):
    held_id = change_old_store(tmp_path, "UPDATE held SET state = 'deleted', closed = time + 60, closed_by = 'it'")

    site = open_site(tmp_path / "sqlite/store")

    entry = entry_of(site, held_id)
    fates = [(copy.recipient, copy.state, copy.closed_by) for copy in entry.copies]
    assert fates == [(ANN, "released", ""), (BOB, "deleted", "it")]
    assert entry.summary.author_address in entry.summary.author.lower()
    assert held_id in listed(site, Reviewer.recipient(BOB), state="deleted", sender=entry.summary.author_address)
    assert listed(site, Reviewer.recipient(BOB), state="deleted", search="ann@") == []
