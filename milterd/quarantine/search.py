"""Turn a reviewer's scope and a filter into SQL conditions on messages and on their copies."""

import re
from collections.abc import Iterable
from typing import Literal, NamedTuple

import sqlalchemy as sa

from milterd.decisions.records import reference_time
from milterd.errors import MilterdError
from milterd.mail.addresses import domain_of, mailbox_of
from milterd.quarantine.index import FATES, checked_id, copies, held
from milterd.quarantine.reviewers import Reviewer
from milterd.storage.database import storable
from milterd.text import printable

Condition = sa.ColumnElement[bool]
Order = Literal["score", "time", "closed"]
"""The least certain first, the newest first, or the latest dealt with first."""

MAX_SEARCH_WORDS = 300
MAX_SEARCH_CHARACTERS = 2000
_MAX_RECIPIENT_WORDS = (
    10  # Each costs a subquery. The further words of a pasted subject are sought in the message alone.
)
_MAX_KEY_CHARACTERS = 500  # PostgreSQL cannot index a much longer text.
# In the search text, control characters enclose each sender. Mail and queries cannot hold them: see `folded`.
_BEFORE_SENDER, _AFTER_SENDER = "\x01", "\x02"
_ADDRESS_STARTS = r"(^|[^\w.+'=%&-])"
_ADDRESS_ENDS = r"\.*($|[^\w.-])"


class Filter(NamedTuple):
    """Every condition given must hold. An address is a whole one, or @domain."""

    search: str = ""
    sender: str = ""
    recipient: str = ""
    min_score: float | None = None
    max_score: float | None = None
    since: float = 0
    before: float = 0
    family: str = ""
    up_to: str = ""
    """A reference that was made when a list was shown: leave out what has been held since."""
    state: str = "held"


def folded(text: str) -> str:
    return printable(text).casefold()


def search_text(senders: Iterable[str], *others: str) -> str:
    enclosed = (_BEFORE_SENDER + folded(address) + _AFTER_SENDER for address in dict.fromkeys(senders))
    return " ".join([*map(folded, others), *enclosed])


def _key(text: str) -> str:
    return storable(text)[:_MAX_KEY_CHARACTERS]


def recipient_columns(recipient: str) -> tuple[str, str, str, str]:
    """Return the values of `recipient`, `search`, `mailbox` and `domain` for a row of the copies."""
    return (
        storable(recipient),
        folded(recipient),
        _key(mailbox_of(recipient)),
        _key(f"@{domain}" if (domain := domain_of(recipient)) else ""),
    )


def _is_for(patterns: Iterable[str]) -> Condition:
    keys = [_key(mailbox_of(pattern)) for pattern in patterns]
    mailboxes, domains = [key for key in keys if key[:1] != "@"], [key for key in keys if key[:1] == "@"]
    columns = ((copies.c.mailbox, mailboxes), (copies.c.domain, domains))
    return sa.or_(sa.false(), *(column.in_(values) for column, values in columns if values))


def in_scope(reviewer: Reviewer) -> Condition:
    return sa.true() if reviewer.sees_all else _is_for(reviewer.scope.names)


class _Word(NamedTuple):
    in_message: Condition
    in_recipient: Condition
    is_address: bool


def _word(text: str) -> _Word:
    """An address matches only as a whole, so that ann@example.com does not find joann@example.com."""
    if "@" not in text:
        word = folded(text.removeprefix("<").removesuffix(">") or text)
        in_message, in_recipient = (table.c.search.contains(word, autoescape=True) for table in (held, copies))
        return _Word(in_message, in_recipient, False)
    text = text.strip('<>()[]",;:.!?')
    user, _, domain = folded(text).rpartition("@")
    is_whole = "." in domain
    start = _ADDRESS_STARTS + re.escape(user) + r"(\+[^@ ]*)?" if user else ""
    pattern = f"{start}@{re.escape(domain)}{_ADDRESS_ENDS if is_whole else ''}"

    def found_in(column: sa.ColumnElement[str]) -> Condition:
        # The plain comparisons come first because they are many times quicker.
        pieces = (column.contains(piece, autoescape=True) for piece in (user, "@" + domain))
        return sa.and_(*pieces, column.regexp_match(pattern))

    return _Word(found_in(held.c.search), _is_for([text]) if is_whole else found_in(copies.c.search), True)


def _words(wanted: Filter) -> list[_Word]:
    words = dict.fromkeys(wanted.search.split())
    if len(words) > MAX_SEARCH_WORDS or len(wanted.search + wanted.sender + wanted.recipient) > MAX_SEARCH_CHARACTERS:
        raise MilterdError(
            "the search is too long", f"use at most {MAX_SEARCH_WORDS} words and {MAX_SEARCH_CHARACTERS:,} characters"
        )
    return sorted(map(_word, words), key=lambda word: not word.is_address)


def _message_conditions(wanted: Filter) -> list[Condition]:
    conditions = []
    if wanted.sender:
        sender = folded(wanted.sender.strip().strip("<>"))
        piece = ("" if sender.startswith("@") else _BEFORE_SENDER) + sender + _AFTER_SENDER
        conditions.append(held.c.search.contains(piece, autoescape=True))
    if wanted.min_score is not None:
        conditions.append(held.c.score >= wanted.min_score)
    if wanted.max_score is not None:
        conditions.append(held.c.score <= wanted.max_score)
    if wanted.since:
        conditions.append(held.c.time >= wanted.since)
    if wanted.before:
        conditions.append(held.c.time < wanted.before)
    if wanted.family:
        conditions.append(held.c.family == checked_id(wanted.family))
    if wanted.up_to:
        conditions.append(held.c.id <= checked_id(wanted.up_to))
    return conditions


def _has_copy(*conditions: Condition) -> Condition:
    """This form looks up the copies of each message in turn."""
    return sa.exists().where(copies.c.id == held.c.id, *conditions).correlate(held)


def _among_copies(*conditions: Condition) -> Condition:
    """This form means the same as `_has_copy`, but finds all such copies first."""
    return held.c.id.in_(sa.select(copies.c.id).where(*conditions).correlate(None))


class Search:
    """With `as_shown`, a copy counts as held if it was held at the time of the filter's `up_to`."""

    def __init__(self, reviewer: Reviewer, wanted: Filter, as_shown: bool = False) -> None:
        if wanted.state not in ("held", *FATES):
            raise MilterdError(f"{wanted.state[:40]!r} is not a state", f"use held, {', '.join(FATES)}")
        all_words, as_shown = _words(wanted), as_shown and bool(wanted.up_to)
        words, further_words = all_words[:_MAX_RECIPIENT_WORDS], all_words[_MAX_RECIPIENT_WORDS:]
        self.reviewer = reviewer
        self.is_visible = in_scope(reviewer)
        """This condition holds for the copies that the reviewer may see."""
        self.is_addressed = self.is_visible
        """This condition holds for those of them that are for the filter's recipient."""
        if wanted.recipient:
            self.is_addressed &= _is_for([wanted.recipient.strip().strip("<>")])
        in_state = copies.c.state == wanted.state
        if as_shown:
            in_state |= copies.c.closed >= reference_time(checked_id(wanted.up_to))
        self.is_wanted = self.is_addressed & in_state
        """This condition holds for those of them that are also in the filter's state."""
        self.is_named = sa.or_(
            sa.false(),
            *(word.in_recipient if word.is_address else word.in_recipient & ~word.in_message for word in words),
        )
        """This condition holds for a copy whose recipient a word of the search picks out."""

        # Few messages are for one mailbox, so the index of mailboxes finds them. For a domain, most may match.
        patterns = [wanted.recipient] if wanted.recipient else reviewer.scope.names
        is_for_mailboxes = patterns is not None and not any(pattern.startswith("@") for pattern in patterns)
        self.reads_all = bool(words or wanted.sender) and not (wanted.family or is_for_mailboxes)
        """No index helps, so each query reads every message."""
        self.messages = _message_conditions(wanted) + [word.in_message for word in further_words]
        """These conditions hold for the messages that match."""
        for word in words:
            in_message = word.in_message
            if word.is_address:  # A recipient's address means their copy, even if the subject quotes that address too.
                in_message &= ~_has_copy(self.is_addressed, word.in_recipient)
            among = _has_copy if wanted.family else _among_copies
            self.messages.append(in_message | among(word.in_recipient, self.is_wanted))
        if is_for_mailboxes or wanted.state != "held":
            self.messages.append(_among_copies(self.is_wanted))
            return
        # Hiding the column keeps SQLite from reading every row by way of an index, which is five times slower.
        state = held.c.state + "" if self.reads_all else held.c.state
        self.messages.append(state.in_(("held", "closed")) if as_shown else state == "held")
        if patterns is not None or as_shown:
            self.messages.append(_has_copy(self.is_wanted))
