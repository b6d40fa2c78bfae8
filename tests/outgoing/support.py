"""Send a site's own mail past its guard, without a daemon."""

import itertools

from milterd.mail.envelope import Envelope
from milterd.outgoing.guard import refusal

WES, SPAM, SURE_SPAM, HAM = "wes@example.test", 7.0, 12.0, 0.3
_numbers = itertools.count()


def strangers(count):
    return [f"stranger{next(_numbers)}@far.example" for _ in range(count)]


def send(site, points, to=1, fields=(), mailer="smtp", **envelope):
    """Return the refusal, if any. `to` is a list, or a number of new addresses."""
    recipients = strangers(to) if isinstance(to, int) else to
    usual = {"login": WES, "client_address": "127.0.0.1", "sender": WES, "mailers": dict.fromkeys(recipients, mailer)}
    whole = Envelope(queue_id="Q", recipients={recipient: [] for recipient in recipients}, **usual | envelope)
    return refusal(site.store, site.config, whole, dict.fromkeys(fields, b""), points)


def reached(site, messages, points, each, **how):
    """Return the number of recipients that a burst reaches."""
    return sum(each for _ in range(messages) if not send(site, points, each, **how))
