"""The hashes of sent mail, from the outbox through the database to the published copy."""

import time

import pytest

from milterd.mail.envelope import Envelope
from milterd.mail.headers import first_values, split_headers
from milterd.senders import correspondents, rules
from milterd.senders.activity import ACTIVITY_OUTBOX, Activity, Sent
from milterd.senders.published import Published
from milterd.senders.sent import correspondent_hash, what_to_remember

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


@pytest.mark.parametrize(
    ("sender", "recipients", "more", "expected"),
    [
        (ANN, 25, "Auto-Submitted: no", "personal"),
        (ANN, 26, "", "ID only"),
        (ANN, 1, "List-Unsubscribe: <mailto:u@example.test>\nPrecedence: bulk", "ID only"),
        ("www-data@host.test", 1, "", "ID only"),
        ("", 1, "", None),
        ("MAILER-DAEMON@example.test", 1, "", None),
        ("SRS0=ab=cd=far.example=x@example.test", 1, "", None),
        (ANN, 1, "Auto-Submitted: Auto-Replied (vacation)", None),
        (ANN, 1, "Precedence: bulk", None),
        (ANN, 1, "X-Autoreply: yes", None),
        (ANN, 1, "X-Auto-Response-Suppress: All\nIn-Reply-To: <a@b>", None),
        (ANN, 1, "Content-Type: multipart/report; report-type=disposition-notification", None),
        (ANN, 1, "Resent-From: ann@example.test", None),
        (ANN, 1, "Delivered-To: ann@example.test", None),
    ],
)
def test_only_what_a_person_writes_to_a_few_makes_correspondents(sender, recipients, more, expected):
    envelope = Envelope(queue_id="Q", sender=sender, recipients={f"r{n}@far.example": [] for n in range(recipients)})
    sent = what_to_remember(envelope, first_values(split_headers(more.encode())[0]), ANN)
    assert (sent and ("personal" if sent.is_personal else "ID only")) == expected
