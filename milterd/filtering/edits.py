"""Word a decision as changes to a delivered message's headers. Nothing here does I/O."""

import base64
import re
from collections import Counter
from collections.abc import Mapping, Sequence

from msgspec import Struct

from milterd.config import PolicyConfig
from milterd.decisions.records import Outcome
from milterd.filtering.policy import Scan
from milterd.mail.headers import SUBJECT_TAG, Header, first_values, is_verdict_header
from milterd.mail.parts import Outline

MAX_REMOVALS = 1000
"""The mail server searches the headers anew for each removal, so that many more could outlast its timeout."""
TICKET_HEADER = "X-Milterd-Ask"
OUR_HEADERS = ("x-spam-flag", "x-spam-status", "x-spam-score", "x-spam-level", "x-milterd", "x-milterd-ask")

_YES = re.compile(rb"\s*(?:yes|true|spam)\b", re.IGNORECASE)
_SAYS_SPAM = {
    **dict.fromkeys(
        ("x-spam-flag", "x-spam-status", "x-spam", "x-bogosity", "x-dspam-result", "x-crm114-status"), _YES
    ),
    "x-spamd-result": re.compile(rb"\s*default: True\b"),
    "x-rspamd-action": re.compile(rb"\s*(?:add header|rewrite subject|reject|quarantine)\b"),
}


class Edits(Struct, frozen=True):
    """Values have no leading space."""

    remove: Sequence[tuple[str, int]] = ()
    """A name and its position among its namesakes, from 1. The highest comes first, or Postfix would keep some."""
    add: Mapping[str, str] = {}
    subject: str | None = None
    leaves_verdicts: bool = False
    """Some incoming verdict headers may stay, so ours must go above them, where rules look first."""


def our_headers(
    config: PolicyConfig, outcome: Outcome, scan: Scan, reference: str, reasons: Sequence[str] = ()
) -> dict[str, str]:
    """Word an outcome. The site's own mail gets no headers."""
    if outcome.action in ("skip", "defer"):
        return {}
    score, is_spam = outcome.score, outcome.action == "tag"
    model = "not scanned;" if scan.score is None else f"probability={scan.probability:.6f} model={scan.model}"
    details = f"{model} ref={reference} reason={','.join(reasons)}" if reasons else f"{model} ref={reference}"
    if score is None:
        return {"X-Milterd": f"shadow {details}" if config.shadow else details}
    if config.shadow:
        return {"X-Milterd": f"shadow {'spam' if is_spam else 'ham'} score={score} {details}"}
    # Rules search the status for "yes" in any case, so it must hold no other word that contains those letters.
    headers = {
        "X-Spam-Status": f"{'Yes' if is_spam else 'No'}, score={score:.1f} required={outcome.tag_at}",
        "X-Spam-Score": f"{score:.1f}",
        "X-Spam-Level": "*" * int(score),
        "X-Milterd": details,
    }
    return {"X-Spam-Flag": "YES", **headers} if is_spam else headers


def edits_for(config: PolicyConfig, ours: Mapping[str, str], outline: Outline, keeps_others: bool) -> Edits:
    """Put our headers in place of the verdicts that a message came with, or beside those of other filters."""
    if config.shadow or not ours:
        return Edits(add=ours, leaves_verdicts=True)
    headers, is_spam = outline.headers, "X-Spam-Flag" in ours
    subject = _tagged_subject(outline) if config.tag_subject and is_spam else None
    present = [lower for name, _ in headers if name[:1] in "Xx" and is_verdict_header(lower := name.lower())]
    if not present:
        return Edits((), ours, subject)
    remove = _removals([name for name in present if name.startswith("x-milterd") or not keeps_others])
    if keeps_others and not is_spam and other_filter_says_spam(headers):  # Our "No" must not hide its verdict.
        ours = {name: value for name, value in ours.items() if name.startswith("X-Milterd")}
    return Edits(remove, ours, subject, len(remove) < len(present) or len(remove) == MAX_REMOVALS)


def _removals(names: list[str]) -> list[tuple[str, int]]:
    """Within the limit, forgeries of our own headers go first, and of those the ones with the fewest copies."""
    counts = Counter(names)
    removals: list[tuple[str, int]] = []
    for name in sorted(counts, key=lambda name: (name not in OUR_HEADERS, counts[name])):
        highest = min(counts[name], MAX_REMOVALS - len(removals))
        removals += [(name, position) for position in range(highest, 0, -1)]
    return removals


def _tagged_subject(outline: Outline) -> str | None:
    raw, text = first_values(outline.headers).get("subject", b"").lstrip(), outline.header_text("subject")
    if text.startswith(SUBJECT_TAG):
        return None
    try:
        subject = raw.decode()
    except UnicodeDecodeError:  # The milter library cannot write such bytes back.
        pieces = (base64.b64encode(text[at : at + 11].encode()).decode() for at in range(0, len(text), 11))
        subject = "\n\t".join(f"=?utf-8?B?{piece}?=" for piece in pieces)
    return f"{SUBJECT_TAG} {subject}".rstrip()


def says_spam(name: str, value: bytes) -> bool:
    """Tell whether a header is another filter's verdict of spam."""
    name = name.lower()
    pattern = _YES if name.endswith("mailscanner-spamcheck") else _SAYS_SPAM.get(name)
    return bool(pattern and pattern.match(value))


def has_spam_flag(headers: Sequence[Header]) -> bool:
    return any(says_spam(name, value) for name, value in headers if name.lower() == "x-spam-flag")


def other_filter_says_spam(headers: Sequence[Header]) -> bool:
    """Any one header is enough, so a sender's forged "no" changes nothing. A filter may leave good mail unmarked."""
    return any(says_spam(name, value) for name, value in headers if name[:1] in "Xx")
