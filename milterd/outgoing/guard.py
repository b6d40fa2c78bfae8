"""Decide, in a worker, whether one of the site's own messages may leave.

A good circular about money can score as mild spam does, so only sure spam stops a login quickly. Recipients are
counted, and not messages, so it makes no difference how a mailing is split.
"""

import socket
import time
import zlib
from collections.abc import Mapping
from functools import cache, partial

from milterd.bayes.scale import TAG_AT
from milterd.config import Config
from milterd.mail.addresses import domain_of, mailbox_of
from milterd.mail.envelope import Envelope
from milterd.outgoing.tally import HOUR, STEP_SECONDS, Sent, Switch, Tally, editing, login_named
from milterd.senders.own_domains import MAILBOX_MAILERS, has_taken_mail
from milterd.storage.layout import Store

SURE_TO_STOP = 50
"""A login is stopped when so many of its last outside recipients, within an hour, would have had sure spam from it,"""
SPAMMED_TO_STOP = 1000
"""or when more than so many, within an hour, would have had any spam."""


def is_spam(points: float | None) -> bool:
    return points is not None and points >= TAG_AT


def sure_level(tags_only: bool, can_enforce: bool) -> float:
    """The less of the site's good mail a model has seen, the higher it scores a good circular."""
    return 9.0 if can_enforce else 20.0 if tags_only else 15.0


def _is_passed_on(envelope: Envelope, fields: Mapping[str, bytes]) -> bool:
    """Tell whether one of the site's machines is forwarding or bouncing mail that came in.

    A thief with a login can write the same marks. A user's own forwards go to few addresses, and so stop nobody.
    """
    is_bounce = not envelope.sender and len(envelope.recipients) == 1
    return not envelope.login and (is_bounce or "x-milterd" in fields)


def _outside_recipients(store: Store, envelope: Envelope) -> list[str]:
    """A gateway passes its own mail on by SMTP, so a domain that takes outside mail is inside whatever its mailer.

    Mail may also leave by LMTP, so for a login a mailbox's mailer counts only in its own domain. For a client it always
    counts: that may be a proxy which brings all the incoming mail, and which must never be stopped.
    """
    home, is_own = ("", domain_of(envelope.login) or domain_of(envelope.sender)), cache(partial(has_taken_mail, store))
    outside = []
    for recipient in envelope.recipients:
        domain = domain_of(address := envelope.address_of(recipient))
        is_mailbox = envelope.mailers.get(recipient, "").lower() in MAILBOX_MAILERS
        if not ((is_mailbox and (domain in home or not envelope.login)) or is_own(domain)):
            outside.append(address)
    return outside


def _stopped(tally: Tally) -> str:
    why = "by the admin" if tally.switch.by else "because it sent spam, as when a password is stolen"
    return f"Mail from this sender is stopped {why}; tell postmaster"


def refusal(
    store: Store, config: Config, envelope: Envelope, fields: Mapping[str, bytes], points: float | None, sure_at: float
) -> str:
    """Count the message, or else return the text with which to defer it. `points` is None if it has no score."""
    if _is_passed_on(envelope, fields):
        return ""
    outside = _outside_recipients(store, envelope)
    hashes = {zlib.crc32(mailbox_of(address).encode(errors="replace")) for address in outside}
    is_sure = (points or 0) >= sure_at
    limit = config.outgoing.max_recipients_per_hour
    with editing(store, login_named(envelope.login or envelope.client_address)) as tally:
        if tally.switch.is_stopped:
            return _stopped(tally)
        now = max(time.time(), tally.switch.time)
        since = max(now - HOUR, tally.switch.time)
        earlier = tally.sent_since(since)
        if limit and outside and earlier.recipients + len(outside) > limit:
            tally.limited = now
            return f"This sender may write to {limit} outside recipients in an hour; try later, or with fewer"
        spammed = len(hashes - tally.last.keys()) if is_spam(points) else 0
        tally.last |= dict.fromkeys(hashes, (now, is_sure))
        tally.trim(now)
        is_too_much = earlier.spammed + spammed > SPAMMED_TO_STOP or tally.surely_spammed_since(since) >= SURE_TO_STOP
        if is_spam(points) and is_too_much and not config.policy.shadow:
            tally.switch = Switch(now, is_stopped=True)
            return _stopped(tally)
        host = zlib.crc32(socket.gethostname().encode() + bytes(store.path))
        step = max(now // STEP_SECONDS * STEP_SECONDS, tally.switch.time), host
        so_far = tally.volume.get(step, Sent())
        tally.volume[step] = Sent(so_far.recipients + len(outside), so_far.spammed + spammed)
    return ""
