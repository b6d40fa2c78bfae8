"""From a score, an envelope and the settings to an action and header edits. Nothing here does I/O."""

import base64
import ipaddress
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache, lru_cache
from typing import Literal, NamedTuple

from milterd.bayes.scale import MAX_POINTS, MIN_SAMPLES, TAG_AT
from milterd.config import PolicyConfig, parse_network
from milterd.mail.headers import SUBJECT_TAG, Header, first_values, header_text, is_verdict_header

Action = Literal["pass", "tag", "hold", "reject", "skip", "not-ready", "unscanned"]
"""`skip` is authenticated or internal mail; `unscanned` is a fault of ours."""

_SAYS_SPAM = re.compile(rb"\s*(?:yes|true|spam)\b", re.IGNORECASE)
_YES_OR_NO_HEADERS = ("x-spam-flag", "x-spam-status", "x-spam", "x-bogosity")


class Scan(NamedTuple):
    """What the model in service made of a message. `score` is None if it has no opinion."""

    score: float | None = None
    probability: float = 0.0
    model: str = "none"
    can_enforce: bool = False
    gtube: bool = False
    fault: str = ""
    samples: tuple[int, int] = (0, 0)
    """Spam and ham, while there are too few."""


class Decision(NamedTuple):
    action: Action
    reason: str = ""


class Edits(NamedTuple):
    """Values have no leading space."""

    remove: Sequence[tuple[str, int]] = ()
    """A name and its position among its namesakes, from 1. Highest first, or Postfix would keep some."""
    add: Sequence[tuple[str, str]] = ()
    subject: str | None = None


def not_ready_reason(spam: int, ham: int) -> str:
    return f"not ready: {spam} spam and {ham} ham samples, needs {MIN_SAMPLES} of each"


def _is_listed(recipient: str, entries: frozenset[str]) -> bool:
    local, at, domain = recipient.lower().replace('"', "").partition("@")
    base = local.partition("+")[0]
    return not entries.isdisjoint((local, base, local + at + domain, base + at + domain, at + domain))


class Policy:
    def __init__(self, config: PolicyConfig) -> None:
        self.config = config
        self._networks = [parse_network(network) for network in config.internal_networks]
        self._exempt = frozenset(entry.lower() for entry in config.exempt_recipients)
        self._traps = frozenset(entry.lower() for entry in config.spam_traps)
        self._is_internal = lru_cache(maxsize=4096)(self._in_networks)

    def _in_networks(self, client: str) -> bool:
        address = ipaddress.ip_address(client.removeprefix("::ffff:"))
        return any(address in network for network in self._networks)

    def reason_to_skip(self, client: str, authenticated: bool) -> str:
        if authenticated:
            return "authenticated"
        return "internal network" if client and self._is_internal(client) else ""

    def is_trapped(self, sender: str, recipients: Sequence[str]) -> bool:
        """Bounces, and mail that also names a real person, reach a trap by mistake too often to be learned."""
        return bool(self._traps and sender and recipients) and all(_is_listed(to, self._traps) for to in recipients)

    def decide(self, scan: Scan, recipients: Iterable[str] = (), skip_reason: str = "") -> Decision:
        if skip_reason and not scan.gtube:
            return Decision("skip", skip_reason)
        if scan.fault:
            return Decision("unscanned", scan.fault)
        if scan.score is None:
            return Decision("not-ready", not_ready_reason(*scan.samples))
        if scan.score < TAG_AT:
            return Decision("pass")
        action: Action = "tag"
        if scan.score >= (self.config.reject_at or MAX_POINTS + 1):
            action = "reject"
        elif scan.score >= (self.config.quarantine_at or MAX_POINTS + 1):
            action = "hold"
        if action == "tag":
            return Decision("tag")
        if self.config.shadow:
            return Decision("tag", f"would {action}")
        if not (scan.can_enforce or scan.gtube):
            return Decision("tag", f"too few ham samples to {action}")
        # One answer serves every recipient, so one exempt recipient means that all get the message.
        if any(_is_listed(recipient, self._exempt) for recipient in recipients):
            return Decision("tag", "exempt recipient")
        return Decision(action)

    def edits(self, decision: Decision, scan: Scan, reference: str, headers: Sequence[Header]) -> Edits:
        """Return the changes for a message that is to be delivered."""
        if decision.action == "skip":
            return Edits()
        if scan.score is None:
            ours = "not scanned" if decision.action == "unscanned" else decision.reason
            add = [("X-Milterd", f"{ours}; ref={reference}")]
        else:
            add = [("X-Milterd", f"probability={scan.probability:.6f} model={scan.model} ref={reference}")]
        if self.config.shadow:
            verdict = "" if scan.score is None else f"{'spam' if scan.score >= TAG_AT else 'ham'} score={scan.score} "
            return Edits(add=[("X-Milterd", f"shadow {verdict}{add[0][1]}")])
        present = [name for name, _ in headers if name[0] in "Xx" and is_verdict_header(name.lower())]
        if decision.action == "not-ready":
            present = [name for name in present if name.lower() == "x-milterd"]
        remove = []
        if present:
            counts = Counter(map(str.lower, present))
            remove = [(name, position) for name, count in counts.items() for position in range(count, 0, -1)]
        if scan.score is None:
            return Edits(remove, add)
        subject = _tagged_subject(headers) if self.config.tag_subject and scan.score >= TAG_AT else None
        return Edits(remove, _spam_headers(scan.score) + add, subject)


@cache  # Scores have one decimal.
def _spam_headers(score: float) -> list[tuple[str, str]]:
    is_spam = score >= TAG_AT
    # Rules search the status for "yes" in any case, so it must hold no other word that contains those letters.
    headers = [
        ("X-Spam-Flag", "YES"),
        ("X-Spam-Status", f"{'Yes' if is_spam else 'No'}, score={score:.1f} required={TAG_AT}"),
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


def other_filter_says_spam(headers: Sequence[Header]) -> bool:
    """Read the verdict of SpamAssassin, rspamd or bogofilter. They may leave good mail unmarked."""
    return any(name.lower() in _YES_OR_NO_HEADERS and _SAYS_SPAM.match(value) for name, value in headers)
