"""Turn a reviewer's scope and a filter into SQL conditions on messages and on their copies."""

import math
import re
import time
import unicodedata
from collections.abc import Iterable
from typing import Literal, NamedTuple

import sqlalchemy as sa

from milterd.decisions.records import RANDOM_BITS, reference_time
from milterd.errors import MilterdError
from milterd.mail.addresses import canonical, domain_of, mailbox_of
from milterd.quarantine.index import BLOCKED_RANK, FATES, IS_CLOSED, IS_HELD, checked_id, copies, held
from milterd.quarantine.reviewers import Reviewer
from milterd.quarantine.summaries import as_written
from milterd.storage.database import storable
from milterd.text import printable

Condition = sa.ColumnElement[bool]
Order = Literal["score", "time", "closed"]
"""The least certain first, the newest first, or the latest dealt with first."""

UNDO_SECONDS = 600
MAX_SEARCH_WORDS = 300
MAX_SEARCH_CHARACTERS = 2000
_MAX_RECIPIENT_WORDS = 10  # Each costs a subquery. Further words are sought in the message alone.
_MAX_KEY_CHARACTERS = 500  # PostgreSQL cannot index a much longer text.
# In the search text, control characters enclose each sender. Mail and queries cannot hold them: see `folded`.
_BEFORE_SENDER, _AFTER_SENDER = "\x01", "\x02"
_ADDRESS_STARTS = r"(^|[^\w.+'=%&-])"
_ADDRESS_ENDS = r"\.*($|[^\w.-])"
_AROUND_WORDS = "<>()[]\"',;:.!?*“”„‘’«»「」"
_ACCENT_OR_GAP = re.compile("[\u0300-\u036f]|(?<=[\u1100-\u11ff\u2e80-\u9fff]) (?=[\u1100-\u11ff\u2e80-\u9fff])")
_PLAIN_LETTERS = str.maketrans("øłđı’", "oldi'")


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
    only: str = ""
    """As `recipient`, but for exactly this address, and not for those that add a +extension to it."""
    in_part: bool = False
    """The addresses in `search` also match as parts of others."""


def folded(text: str) -> str:
    """Drop what people type in several ways: case, accents, and the spaces within Chinese, Japanese and Korean."""
    if not text.isascii():
        plain = _ACCENT_OR_GAP.sub("", unicodedata.normalize("NFKD", text).casefold())
        text = unicodedata.normalize("NFC", plain).translate(_PLAIN_LETTERS)
    return printable(text).lower()


def _other_forms(address: str) -> list[str]:
    return [] if (written := as_written(address)).isascii() else [folded(written)]


def search_text(senders: Iterable[str], *others: str) -> str:
    addresses = dict.fromkeys(map(canonical, senders))
    enclosed = (_BEFORE_SENDER + printable(address) + _AFTER_SENDER for address in addresses)
    return " ".join([*map(folded, others), *(form for one in addresses for form in _other_forms(one)), *enclosed])


def _key(text: str) -> str:
    return storable(text)[:_MAX_KEY_CHARACTERS]


def recipient_columns(recipient: str, resolved: str) -> dict[str, str]:
    """Return the values that name the recipient in a row of the copies."""
    address, domain = canonical(resolved), domain_of(resolved)
    return {
        "recipient": storable(recipient),
        "search": " ".join([printable(address), *_other_forms(address)]),
        "address": _key(address),
        "mailbox": _key(mailbox_of(resolved)),
        "domain": _key(domain and f"@{domain}"),
    }


def _is_among(column: sa.Column[str], names: Iterable[str]) -> Condition:
    """Each name is an @domain, or a value of the column."""
    keys = list(map(_key, names))
    users, domains = [key for key in keys if key[:1] != "@"], [key for key in keys if key[:1] == "@"]
    return sa.or_(sa.false(), *(one.in_(some) for one, some in ((column, users), (copies.c.domain, domains)) if some))


def _is_for(typed: str) -> Condition:
    return _is_among(copies.c.mailbox, [mailbox_of(typed)])


def _is_from(sender: str) -> Condition:
    """The sender is an address or an @domain."""
    start = "" if sender.startswith("@") else _BEFORE_SENDER
    return held.c.search.contains(start + sender + _AFTER_SENDER, autoescape=True)


def in_scope(reviewer: Reviewer) -> Condition:
    return sa.true() if reviewer.sees_all else _is_among(copies.c.address, reviewer.scope.names)


def is_undoable(reviewer: Reviewer) -> Condition:
    """This condition needs a copy's row, joined with its message's."""
    now = time.time()
    is_theirs = copies.c.state.in_(("deleted", "confirmed")) & (copies.c.closed_by == reviewer.name)
    return is_theirs & in_scope(reviewer) & (copies.c.closed > now - UNDO_SECONDS) & (held.c.kept_until > now)


class _Word(NamedTuple):
    in_message: Condition
    in_recipient: Condition
    is_address: bool


def _word(text: str, in_part: bool) -> _Word:
    """An address matches only as a whole, so that ann@example.com does not find joann@example.com."""
    text = text.strip(_AROUND_WORDS) or text
    user, at, domain = folded(text).rpartition("@")

    def has_pieces(column: sa.ColumnElement[str]) -> Condition:
        return sa.and_(*(column.contains(piece, autoescape=True) for piece in (user or at, domain) if piece), sa.true())

    in_message, in_recipient = has_pieces(held.c.search), has_pieces(copies.c.search)
    if in_part or not at:
        return _Word(in_message, in_recipient, False)
    is_whole = "." in domain
    start = _ADDRESS_STARTS + re.escape(user) + r"(\+[^@ ]*)?@" if user else r"@([\w-]+\.)*"
    pattern = start + re.escape(domain) + (_ADDRESS_ENDS if is_whole else "")
    # The plain comparisons come first because they are many times quicker.
    in_message &= _is_from(f"{user}@{domain}") | held.c.search.regexp_match(pattern)
    return _Word(in_message, _is_for(text) if is_whole else in_recipient & copies.c.search.regexp_match(pattern), True)


def _words(wanted: Filter) -> list[_Word]:
    words = dict.fromkeys(wanted.search.split())
    if len(words) > MAX_SEARCH_WORDS or len(wanted.search + wanted.sender + wanted.recipient) > MAX_SEARCH_CHARACTERS:
        raise MilterdError(
            "the search is too long", f"use at most {MAX_SEARCH_WORDS} words and {MAX_SEARCH_CHARACTERS:,} characters"
        )
    return sorted((_word(word, wanted.in_part) for word in words), key=lambda word: not word.is_address)


def _message_conditions(wanted: Filter) -> list[Condition]:
    conditions = []
    if wanted.sender:
        conditions.append(_is_from(printable(canonical(wanted.sender))))
    if wanted.min_score is not None:
        conditions.append(held.c.score >= wanted.min_score)
    if wanted.max_score is not None:
        conditions.append(held.c.score <= wanted.max_score)
    if wanted.since:  # An ID begins with its time, and has an index. A longer number would sort before it.
        conditions.append(held.c.id >= f"{min(math.ceil(wanted.since * 1000) << RANDOM_BITS, 16**16 - 1):016x}")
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
    """The conditions that a reviewer's scope and a filter put on messages and on copies.

    With `as_shown`, a copy counts as held if it was held at the time of the filter's `up_to`.
    """

    def __init__(self, reviewer: Reviewer, wanted: Filter, as_shown: bool = False) -> None:
        if wanted.state not in ("held", *FATES):
            raise MilterdError(f"{wanted.state[:40]!r} is not a state", f"use held, {', '.join(FATES)}")
        self.reviewer, self.wanted, scope = reviewer, wanted, reviewer.scope.names
        all_words, as_shown = _words(wanted), as_shown and bool(wanted.up_to)
        patterns = [name for name in (wanted.only, wanted.recipient) if name] or scope
        is_for_mailboxes = bool(patterns) and not any(pattern.startswith("@") for pattern in patterns)
        # All of one person's mail is for their own address, so a piece of that would find it all.
        sought = 0 if len(scope) == 1 and not scope[0].startswith("@") else _MAX_RECIPIENT_WORDS
        words, further_words = all_words[:sought], all_words[sought:]
        self.reads_all = bool(all_words or wanted.sender) and not (wanted.family or is_for_mailboxes)
        """No index helps, so each query reads every message."""

        is_held, copy_state = IS_HELD, copies.c.state.expression
        if self.reads_all and wanted.state == "held":
            # These forms keep SQLite from reading every row by way of an index, which is far slower.
            is_held, copy_state = ~IS_CLOSED, copies.c.state + ""

        self.is_addressed = in_scope(reviewer)
        """This condition holds for the copies that the reviewer may see, and that are for the filter's recipient."""
        if wanted.recipient:
            self.is_addressed &= _is_for(wanted.recipient)
        if wanted.only:
            self.is_addressed &= copies.c.address == _key(canonical(wanted.only))
        in_state = copy_state == wanted.state
        if as_shown:
            in_state |= copies.c.closed >= reference_time(checked_id(wanted.up_to))
        self.is_wanted = self.is_addressed & in_state
        """This condition holds for those of them that are also in the filter's state."""
        naming = (word.in_recipient if word.is_address else word.in_recipient & ~word.in_message for word in words)
        self.is_named = sa.or_(sa.false(), *naming)
        """This condition holds for a copy whose recipient a word of the search picks out."""

        self.rank: sa.ColumnElement[float] = held.c.rank
        """A blocked sender's mail has a high one. A few mailboxes' mail is quickly sorted by their own blocks."""
        if is_for_mailboxes:
            is_blocked = _has_copy(self.is_addressed, copies.c.is_blocked)
            self.rank = held.c.score + sa.case((is_blocked, BLOCKED_RANK), else_=0)

        self.messages = _message_conditions(wanted) + [word.in_message for word in further_words]
        """These conditions hold for the messages that match."""
        self.messages += map(self._matching, words)
        # Few messages are for one mailbox, so the index of mailboxes finds them. For a domain, most may match.
        if is_for_mailboxes or wanted.state != "held":
            self.messages.append(_among_copies(self.is_wanted))
        else:
            self.messages.append(is_held | IS_CLOSED if as_shown else is_held)
            if patterns or not reviewer.sees_all or as_shown:
                self.messages.append(_has_copy(self.is_wanted))

    def _matching(self, word: _Word) -> Condition:
        in_message = word.in_message
        if word.is_address:  # A recipient's address means their copy, even if the subject quotes that address too.
            in_message &= ~_has_copy(self.is_addressed, word.in_recipient)
        return in_message | (_has_copy if self.wanted.family else _among_copies)(word.in_recipient, self.is_wanted)
