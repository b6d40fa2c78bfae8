"""What workers have seen that the database must hear of: the site's own mail, and the rules that matched."""

from typing import NamedTuple

import msgspec

from milterd.storage.outbox import Outbox


class Sent(NamedTuple):
    """One of the site's own messages. Its addresses are in the form that `mailbox_of` gives."""

    sender: str
    recipients: list[str]
    message_id: str
    is_personal: bool
    """A person wrote it to these recipients, who thereby become the sender's correspondents."""
    readers: tuple[str, ...] = ()
    """The addresses besides the sender to which a reply may go: From and Reply-To."""


class Match(NamedTuple):
    sender: str
    recipient: str
    kind: str
    time: float


class Activity(msgspec.Struct, frozen=True, gc=False):
    """This is a stored format."""

    sent: list[Sent] = []
    matches: list[Match] = []


ACTIVITY_OUTBOX = Outbox("senders", Activity, limit=100_000, durable=False)
