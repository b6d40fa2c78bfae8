"""tests/upgrade opens whole sites. This covers what the released version did not record, on its own database."""

import json
import sqlite3
import tarfile
from contextlib import closing

from milterd.quarantine.reviewers import Reviewer
from tests.quarantine.support import entry_of, listed, open_site
from tests.rigs.machine import CHECKOUT
from tests.upgrade.write_site import ANN, BOB


def test_mail_that_was_released_to_one_and_then_deleted_shows_both(tmp_path):
    with tarfile.open(CHECKOUT / "tests/upgrade/0.1.0.tar.xz") as archive:
        archive.extraction_filter = lambda member, _: member  # The archive is our own.
        archive.extractall(tmp_path, [member for member in archive if member.name.startswith("sqlite/")])
    held_id = json.loads((tmp_path / "sqlite/said.json").read_text())["partly_released"]
    with closing(sqlite3.connect(tmp_path / "sqlite/store/milterd.sqlite")) as old, old:
        old.execute("UPDATE held SET state = 'deleted', closed = time + 60, closed_by = 'it' WHERE id = ?", [held_id])

    site = open_site(tmp_path / "sqlite/store")

    entry = entry_of(site, held_id)
    fates = [(copy.recipient, copy.state, copy.closed_by) for copy in entry.copies]
    assert fates == [(ANN, "released", ""), (BOB, "deleted", "it")]
    assert entry.summary.author_address in entry.summary.author.lower()
    assert held_id in listed(site, Reviewer.recipient(BOB), state="deleted", sender=entry.summary.author_address)
    assert listed(site, Reviewer.recipient(BOB), state="deleted", search="ann@") == []
