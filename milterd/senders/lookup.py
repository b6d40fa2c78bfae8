"""Find a message's standing in the snapshot. Mail that matches nothing costs a few searches in memory."""

from collections.abc import Callable, Iterable, Sequence

from milterd.errors import MilterdError
from milterd.mail.addresses import canonical, mailbox_of
from milterd.mail.authors import authors_of, sole_author
from milterd.mail.envelope import Envelope
from milterd.mail.headers import Header
from milterd.senders import sent
from milterd.senders.rule import Rule, names_for, recipient_names
from milterd.senders.snapshot import RuleFile, Snapshot
from milterd.senders.standing import STRANGER, Standing
from milterd.storage.layout import Store

Body = Callable[[], Iterable[bytes]]


def deciding_recipients(envelope: Envelope) -> Iterable[str]:
    """Where the recipients are not known for sure, the whole site, which is spelled "", stands for them."""
    return [""] if envelope.from_headers or not envelope.recipients else envelope.recipients


def _rules_by_recipient(file: RuleFile, envelope: Envelope, authors: Sequence[str]) -> dict[str, list[Rule]]:
    """The recipient's side of a rule weighs first, and then the sender's."""
    from_names: list[str] = []
    for author in authors:
        from_names += names_for(author)
    sender = "" if envelope.from_headers else canonical(envelope.sender)
    names = from_names if sender in authors else from_names + names_for(sender)
    senders = file.candidates(names)
    if not senders:
        return {}
    senders = sorted(dict.fromkeys(senders), key=lambda name: name.startswith("@"))
    by_name: dict[str, list[Rule]] = {}
    found: dict[str, list[Rule]] = {}
    for recipient in deciding_recipients(envelope):
        for name in recipient_names(recipient):
            if name not in by_name:
                rules = (rule for sender in senders for rule in sorted(file.rules_of_pair(sender, name), key=_kind))
                # A block that a person has set also holds for the envelope's sender, which the log shows.
                by_name[name] = [
                    rule
                    for rule in rules
                    if rule.sender in from_names or (rule.kind == "block" and not rule.is_correction)
                ]
            if by_name[name]:
                found[recipient] = found.get(recipient, []) + by_name[name]
    return found


def _kind(rule: Rule) -> str:
    return rule.kind


def _opening(body: Body) -> bytes:
    opening = b"\n"
    try:
        for piece in body():
            opening += piece
            if len(opening) >= sent.REPORT_BYTES:
                break
    except MilterdError:
        return b""
    return opening[: sent.REPORT_BYTES]


class Senders:
    """Only one thread may use it."""

    def __init__(self, store: Store) -> None:
        self._snapshot = Snapshot(store)

    def _was_sent(self, hash_of: Callable[[bytes, str, str], int], first: str, second: str) -> bool:
        files = self._snapshot.hash_files
        hashed = hash_of(files[0].index.secret, first, second)
        return hashed in files[0] or (len(files) > 1 and hashed in files[1])

    def _answer(self, envelope: Envelope, fields: sent.Fields, body: Body, writer: str) -> str:
        for message_id in sent.answered_ids(fields) if writer else ():
            if self._was_sent(sent.message_hash, message_id, writer):
                return "reply"
        if sent.is_from_mail_system(envelope):
            for message_id, recipient in sent.returned_messages(_opening(body)):
                if self._was_sent(sent.message_hash, message_id, recipient):
                    return "delivery-report"
        return ""

    def standing(
        self,
        envelope: Envelope,
        headers: Sequence[Header],
        fields: sent.Fields,
        body: Body,
        trust_replies: bool,
        may_be_spam: bool,
    ) -> Standing:
        """Replies and correspondents are looked up only if the message may be spam, or a rule names its sender."""
        snapshot = self._snapshot
        snapshot.refresh()
        knows_sent = trust_replies and bool(snapshot.hash_files)
        if not (snapshot.rules or (knows_sent and may_be_spam)):
            return STRANGER
        authors = authors_of(headers)
        rules = _rules_by_recipient(snapshot.rules, envelope, authors) if snapshot.rules else {}
        if not (rules or may_be_spam):
            return STRANGER
        author, answer, correspondents = sole_author(authors), "", []
        if knows_sent:
            writer = mailbox_of(author)
            answer = self._answer(envelope, fields, body, writer)
            for recipient in deciding_recipients(envelope):
                if writer and recipient and self._was_sent(sent.correspondent_hash, mailbox_of(recipient), writer):
                    correspondents.append(recipient)
        if not (rules or answer or correspondents):
            return STRANGER
        return Standing(rules, answer, frozenset(correspondents), False, author, envelope.client_address)
