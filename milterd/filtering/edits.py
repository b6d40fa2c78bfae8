"""Word a decision as changes to a delivered message's headers. Nothing here does I/O."""

import base64
import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from milterd.config import PolicyConfig
from milterd.decisions.records import Outcome
from milterd.filtering.policy import Scan
from milterd.mail.headers import SUBJECT_TAG, Header, first_values, header_text, is_verdict_header

MAX_REMOVALS = 1000
"""The mail server searches the headers anew for each removal, so that many more could outlast its timeout."""
TICKET_HEADER = "X-Milterd-Ask"
VERDICT_HEADERS = ("X-Spam-Flag", "X-Spam-Status", "X-Spam-Score", "X-Spam-Level", "X-Milterd")
OUR_HEADERS = tuple(name.lower() for name in (*VERDICT_HEADERS, TICKET_HEADER))

_YES = re.compile(rb"\s*(?:yes|true|spam)\b", re.IGNORECASE)
_SAYS_SPAM = {
    **dict.fromkeys(
        ("x-spam-flag", "x-spam-status", "x-spam", "x-bogosity", "x-dspam-result", "x-crm114-status"), _YES
    ),
    "x-spamd-result": re.compile(rb"\s*default: True\b"),
    "x-rspamd-action": re.compile(rb"\s*(?:add header|rewrite subject|reject|quarantine)\b"),
}


class Edits(NamedTuple):
    """Values have no leading space."""

    remove: Sequence[tuple[str, int]] = ()
    """A name and its position among its namesakes, from 1. The highest comes first, or Postfix would keep some."""
    add: Sequence[tuple[str, str]] = ()
    subject: str | None = None
    leaves_verdicts: bool = False
    """Some incoming verdict headers may stay, so ours must go above them, where rules look first."""


def edits_for(
    config: PolicyConfig,
    outcome: Outcome,
    scan: Scan,
    reference: str,
    headers: Sequence[Header],
    reasons: Sequence[str] = (),
    ticket: str = "",
) -> Edits:
    if outcome.action in ("skip", "defer"):
        return Edits()
    if scan.score is None:
        ours = f"not scanned; ref={reference}"
    else:
        ours = f"probability={scan.probability:.6f} model={scan.model} ref={reference}"
    if reasons:
        ours += f" reason={','.join(reasons)}"
    is_spam = outcome.action == "tag"
    if config.shadow:
        verdict = "" if outcome.score is None else f"{'spam' if is_spam else 'ham'} score={outcome.score} "
        return Edits(add=[("X-Milterd", f"shadow {verdict}{ours}")])
    present = [lower for name, _ in headers if name[0] in "Xx" and is_verdict_header(lower := name.lower())]
    added = [] if outcome.score is None else _spam_headers(is_spam, outcome.score, outcome.tag_at)
    unwanted = present
    if (
        scan.tags_only and not config.previous_filter
    ):  # The other filter's verdict stays, and our "no" must not hide it.
        unwanted = [name for name in present if name.startswith("x-milterd")]
        if present and not is_spam and other_filter_says_spam(headers):
            added = []
        if any(name.lower() == "x-spam-flag" and value.strip().lower() == b"yes" for name, value in headers):
            ticket = ""  # Dovecot files it by that flag, which a mailbox's answer would replace.
    remove = _removals(unwanted) if unwanted else []
    subject = _tagged_subject(headers) if config.tag_subject and is_spam else None
    added = [*added, ("X-Milterd", ours), *([(TICKET_HEADER, ticket)] if ticket else [])]
    return Edits(remove, added, subject, len(remove) < len(present) or len(remove) == MAX_REMOVALS)


def _removals(names: list[str]) -> list[tuple[str, int]]:
    """Within the limit, forgeries of our own headers go first, and of those the ones with the fewest copies."""
    counts = Counter(names)
    removals: list[tuple[str, int]] = []
    for name in sorted(counts, key=lambda name: (name not in OUR_HEADERS, counts[name])):
        highest = min(counts[name], MAX_REMOVALS - len(removals))
        removals += [(name, position) for position in range(highest, 0, -1)]
    return removals


@lru_cache(4096)  # Scores have one decimal, so there are few of them.
def _spam_headers(is_spam: bool, score: float, tag_at: float) -> list[tuple[str, str]]:
    # Rules search the status for "yes" in any case, so it must hold no other word that contains those letters.
    headers = [
        ("X-Spam-Flag", "YES"),
        ("X-Spam-Status", f"{'Yes' if is_spam else 'No'}, score={score:.1f} required={tag_at}"),
        ("X-Spam-Score", f"{score:.1f}"),
        ("X-Spam-Level", "*" * int(score)),
    ]
    return headers if is_spam else headers[1:]


def _tagged_subject(headers: Sequence[Header]) -> str | None:
    raw = first_values(headers).get("subject", b"").lstrip()
    if header_text(raw).startswith(SUBJECT_TAG):
        return None
    try:
        subject = raw.decode()
    except UnicodeDecodeError:  # The milter library cannot write such bytes back.
        text = header_text(raw)
        pieces = (base64.b64encode(text[at : at + 11].encode()).decode() for at in range(0, len(text), 11))
        subject = "\n\t".join(f"=?utf-8?B?{piece}?=" for piece in pieces)
    return f"{SUBJECT_TAG} {subject}".rstrip()


def says_spam(name: str, value: bytes) -> bool:
    """Tell whether a header is another filter's verdict of spam."""
    name = name.lower()
    pattern = _YES if name.endswith("mailscanner-spamcheck") else _SAYS_SPAM.get(name)
    return bool(pattern and pattern.match(value))


def other_filter_says_spam(headers: Sequence[Header]) -> bool:
    """Any one header is enough, so a sender's forged "no" changes nothing. A filter may leave good mail unmarked."""
    return any(says_spam(name, value) for name, value in headers if name[0] in "Xx")
