"""Decide, in a worker, whether one of the site's own messages may leave."""

import socket
import time
import zlib
from collections.abc import Mapping
from functools import cache, partial

from milterd.bayes.scale import TAG_AT
from milterd.config import Config
from milterd.mail.addresses import domain_of, mailbox_of
from milterd.mail.envelope import Envelope
from milterd.outgoing.tally import HOUR, STEP_SECONDS, Switch, Tally, editing, login_named
from milterd.senders.own_domains import MAILBOX_MAILERS, has_taken_mail
from milterd.storage.layout import Store

SPAMMED_TO_STOP = 50
"""A login is stopped when so many of its last outside recipients, within an hour, would have had spam from it."""
SURE_AT = 10.0
"""Below these points a message may be a good circular, so it can make up only half of that number."""


def is_spam(points: float | None) -> bool:
    return points is not None and points >= TAG_AT


def _is_passed_on(envelope: Envelope, fields: Mapping[str, bytes]) -> bool:
    """Tell whether one of the site's machines is forwarding or bouncing mail that came in.

    A thief with a login can write the same marks. A user's own forwards go to few addresses, and so stop nobody.
    """
    is_bounce = not envelope.sender and len(envelope.recipients) == 1
    return not envelope.login and (is_bounce or "x-milterd" in fields)


def _outside_recipients(store: Store, envelope: Envelope) -> list[str]:
    """A mailer alone proves little, since mail may also leave by LMTP, and a gateway passes its own on by SMTP."""
    home, is_own = ("", domain_of(envelope.login) or domain_of(envelope.sender)), cache(partial(has_taken_mail, store))
    outside = []
    for recipient in envelope.recipients:
        domain = domain_of(address := envelope.address_of(recipient))
        if not ((domain in home and envelope.mailers.get(recipient, "").lower() in MAILBOX_MAILERS) or is_own(domain)):
            outside.append(address)
    return outside


def _stopped(tally: Tally) -> str:
    why = "by the admin" if tally.switch.by else "because it sent spam, as when a password is stolen"
    return f"Mail from this sender is stopped {why}; tell postmaster"


def refusal(store: Store, config: Config, envelope: Envelope, fields: Mapping[str, bytes], points: float | None) -> str:
    """Count the message, or else return the text with which to defer it. `points` is None if it has no score."""
    if _is_passed_on(envelope, fields):
        return ""
    outside = _outside_recipients(store, envelope)
    hashes = [zlib.crc32(mailbox_of(address).encode(errors="replace")) for address in outside]
    limit = config.outgoing.max_recipients_per_hour
    with editing(store, login_named(envelope.login or envelope.client_address)) as tally:
        if tally.switch.is_stopped:
            return _stopped(tally)
        now = max(time.time(), tally.switch.time)
        since = max(now - HOUR, tally.switch.time)
        if limit and outside and tally.recipients_since(since) + len(outside) > limit:
            tally.limited = now
            return f"This sender may write to {limit} outside recipients in an hour; try later, or with fewer"
        if is_spam(points) and (points or 0) < SURE_AT:
            hashes = hashes[: SPAMMED_TO_STOP // 2]
        tally.last |= dict.fromkeys(hashes, (now, is_spam(points)))
        tally.trim(now)
        if is_spam(points) and tally.spammed_since(since) >= SPAMMED_TO_STOP and not config.policy.shadow:
            tally.switch = Switch(now, is_stopped=True)
            return _stopped(tally)
        host = zlib.crc32(socket.gethostname().encode() + bytes(store.path))
        step = max(now // STEP_SECONDS * STEP_SECONDS, tally.switch.time), host
        tally.volume[step] = tally.volume.get(step, 0) + len(outside)
    return ""
