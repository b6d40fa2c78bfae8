"""tests/upgrade opens whole sites. This covers what the released version did not record, on its own database."""

import base64
import hmac
import json
import sqlite3
import tarfile
import time
from contextlib import closing

import msgspec

from milterd.mail.addresses import Scope
from milterd.quarantine import links, queries
from milterd.quarantine.digest import send_digests
from milterd.quarantine.expiry import expire
from milterd.quarantine.reviewers import Reviewer
from milterd.web import logins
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

    assert [mail.recipients[0][9:-1] for mail in listener.received] == [ANN, BOB.lower()]


def test_an_old_digest_that_may_have_gone_unread_lets_nothing_expire(tmp_path, listener):
    held_id = change_old_store(tmp_path, "UPDATE held SET listed = time")
    site = open_site(tmp_path / "sqlite/store", listener=listener, digest_to=("it@example.test",))

    expire(site, entry_of(site, held_id).time + 40 * DAY)
    assert held_id in listed(site)

    send_digests(site, time.time())
    assert held_id.encode() in listener.received[0].data


def test_the_links_logins_and_copies_of_version_0_2_go_by_the_exact_address(tmp_path):
    with tarfile.open(CHECKOUT / "tests/upgrade/0.2.0.tar.xz") as archive:
        archive.extraction_filter = lambda member, _: member
        archive.extractall(tmp_path, [member for member in archive if member.name.startswith("sqlite/store")])
    written, ascii_form = "zoë@bücher.example", "zoë@xn--bcher-kva.example"
    signed = f"{base64.urlsafe_b64encode(written.encode()).decode().rstrip('=')}.{int(time.time()) + DAY}"
    token = f"{signed}.{base64.urlsafe_b64encode(hmac.digest(b'key', signed.encode(), 'sha256')[:18]).decode()}"
    with closing(sqlite3.connect(tmp_path / "sqlite/store/milterd.sqlite")) as old, old:
        (held_id,) = old.execute("SELECT min(id) FROM held WHERE state = 'held'").fetchone()
        old.execute("UPDATE held SET search = 'müller 山田 太郎 \x01jo@bücher.example\x02' WHERE id = ?", [held_id])
        for place, (spelled, mailbox) in enumerate([(written.upper(), written), ("eve+a@x.test", "eve@x.test")], 50):
            row = [held_id, place, spelled, mailbox, mailbox, mailbox[3:]]
            old.execute("INSERT INTO held_copies VALUES (?, ?, ?, ?, ?, ?, 1, 'held', NULL, '', NULL)", row)
        old.execute("INSERT INTO digest_recipients VALUES (?, 'key', 0, 0)", [written])
        old.execute("INSERT INTO logins VALUES ('zoe', '', '@bücher.example')")
        record = [held_id, "", "", "", "", ["eve+a@x.test"], "", "", "hold", "", 9, "", 0, None, [], [["blocked"]]]
        old.execute("UPDATE decisions SET record = ? WHERE id = ?", [msgspec.msgpack.encode(record), int(held_id, 16)])

    site = open_site(tmp_path / "sqlite/store")

    zoe, login = links.verify(site, token), logins.reviewers(site)[-1]
    assert zoe.name == ascii_form and not links.wants_digest(site, zoe)
    for wanted in ({"search": "Muller 山田太郎 bücher"}, {"sender": "jo@xn--bcher-kva.example"}):
        assert listed(site, zoe, **wanted) == listed(site, login, **wanted) == [held_id]
    assert listed(site, Reviewer.recipient("eve@x.test")) == []
    assert queries.get(site, Reviewer.recipient("eve+a@x.test"), held_id).is_blocked
    assert links.revoke(site, Scope.of([ascii_form])) == 1


def test_mail_that_was_released_to_one_and_then_deleted_shows_both(tmp_path):
    held_id = change_old_store(tmp_path, "UPDATE held SET state = 'deleted', closed = time + 60, closed_by = 'it'")

    site = open_site(tmp_path / "sqlite/store")

    entry = entry_of(site, held_id)
    fates = [(copy.recipient, copy.state, copy.closed_by) for copy in entry.copies]
    assert fates == [(ANN, "released", ""), (BOB, "deleted", "it")]
    assert entry.summary.author_address in entry.summary.author.lower()
    assert held_id in listed(site, Reviewer.recipient(BOB), state="deleted", sender=entry.summary.author_address)
    assert listed(site, Reviewer.recipient(BOB), state="deleted", search="ann@") == []
