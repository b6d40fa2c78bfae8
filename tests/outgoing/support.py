"""Send a site's own mail past its guard, without a daemon."""

import itertools

from milterd.mail.envelope import Envelope
from milterd.mail.headers import first_values, split_headers
from milterd.models.generations import load_current
from milterd.outgoing.guard import refusal, sure_level
from milterd.outgoing.tally import editing
from tests.rigs.daemon import json_lines, run_milterd

WES, MILD_SPAM, SPAM, HAM = "wes@example.test", 7.0, 12.0, 0.3
_numbers = itertools.count()


def strangers(count, domain="far.example"):
    return [f"stranger{next(_numbers)}@{domain}" for _ in range(count)]


def send(site, points, to=1, fields=(), mailer="smtp", sure_at=9.0, **envelope):
    """Return the refusal, if any. `to` is a list, or a number of new addresses."""
    recipients = strangers(to) if isinstance(to, int) else to
    usual = {"login": WES, "client_address": "127.0.0.1", "sender": WES, "mailers": dict.fromkeys(recipients, mailer)}
    whole = Envelope(queue_id="Q", recipients={recipient: [] for recipient in recipients}, **usual | envelope)
    return refusal(site.store, site.config, whole, dict.fromkeys(fields, b""), points, sure_at)


def reached(site, messages, points, each, **how):
    """Return the number of recipients that a burst reaches."""
    return sum(each for _ in range(messages) if not send(site, points, each, **how))


def sure_level_of(site):
    manifest = load_current(site.store).manifest
    return sure_level(manifest.tags_only, manifest.scale.can_enforce)


def replay(site, entries):
    """Send each message to as many strangers as it names. Return the most recipients of sure spam at any time."""
    scored = json_lines(
        run_milterd("score", "--json", "--store", site.store.path, *(one.path for one in entries)).stdout
    )
    highest, sure_at = 0, sure_level_of(site)
    for entry, verdict in zip(entries, scored, strict=True):
        fields = first_values(split_headers(entry.read())[0])
        named = (fields.get("to", b"") + fields.get("cc", b"")).count(b"@")
        send(site, verdict["score"], max(named, 1), sure_at=sure_at)
        with editing(site.store, WES) as tally:
            highest = max(highest, tally.surely_spammed_since(0))
    return highest
