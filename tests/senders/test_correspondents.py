"""The hashes of sent mail, from the outbox through the database to the published copy."""

import time

from milterd.senders import correspondents, rules
from milterd.senders.activity import ACTIVITY_OUTBOX, Activity, Sent
from milterd.senders.published import Published
from milterd.senders.sent import correspondent_hash

ANN, OTHERS = "ann@example.test", [f"p{number}@far.example" for number in range(20)]


def send(site, to):
    ACTIVITY_OUTBOX.put(site.store, Activity([Sent(ANN, [to], to, True)]))
    correspondents.keep_up(site)


def known(site):
    found = Published(site.store)
    found.refresh()
    return [other for other in OTHERS if found.was_sent(correspondent_hash(found.secret, ANN, other))]


def test_sent_mail_is_kept_as_hashes_and_is_bounded_by_number_and_age(site, monkeypatch):
    monkeypatch.setattr(correspondents, "MAX_LATE_HASHES", 15)
    monkeypatch.setattr(correspondents, "MAX_HASHES", 22)
    for other in OTHERS:
        send(site, other)
    assert known(site) == OTHERS
    assert not any(b"far.example" in path.read_bytes() for path in site.store.senders.iterdir())

    for proven, expected in ((time.time(), OTHERS[10:]), (time.time() + 366 * 86400, [])):
        monkeypatch.setattr(correspondents, "proven_time", lambda _, proven=proven: proven)
        correspondents.prune(site)
        correspondents.publish_hashes(site)
        assert known(site) == expected


def test_a_damaged_copy_is_written_anew(site):
    rules.set_rules(site, "block", ["pest@far.example"], made_by="root")
    send(site, OTHERS[0])
    for path in site.store.senders.iterdir():
        path.write_bytes(path.read_bytes()[:-3])
    assert known(site) == []
    rules.publish_rules(site)
    correspondents.publish_hashes(site)
    found = Published(site.store)
    found.refresh()
    assert (found.named(["pest@far.example"]), known(site)) == (["pest@far.example"], OTHERS[:1])
