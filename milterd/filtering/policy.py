"""Decide a message's outcome for each recipient, from its scan, its sender's standing and the settings.

The site decides in the milter, and a person decides at delivery. Nothing here does I/O.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from functools import lru_cache
from math import inf
from typing import NamedTuple

from msgspec import Struct

from milterd.config import PolicyConfig
from milterd.decisions.adjustments import UNKNOWN, Adjustment
from milterd.decisions.records import Action, Outcome
from milterd.mail.addresses import canonical, domain_of, is_in_networks, patterns_for
from milterd.mail.envelope import Envelope
from milterd.senders.rule import Rule
from milterd.senders.standing import STRANGER, Adjusted, Reader, Standing, adjust

_REMEMBERED_ADDRESSES = 4096
_SITE = Reader("", ())


class Scan(Struct, frozen=True, array_like=True):
    """What the model in service made of a message. After a fault of ours, `score` is None."""

    score: float | None = None
    probability: float = 0.0
    model: str = "none"
    can_enforce: bool = False
    """The model has had enough good mail to be trusted with holding and rejecting."""
    gtube: bool = False
    fault: str = ""


class Obstacles(NamedTuple):
    """Why a message cannot be held, why it cannot be rejected, or why it can only be tagged. Each may be empty."""

    hold: str = ""
    reject: str = ""
    both: str = ""
    """The name of the action that was wanted takes the place of {} in this reason."""


NO_OBSTACLES = Obstacles()


class Decision(Struct, frozen=True):
    overall: Outcome
    """The outcome that the delivered copy's headers show. If nobody gets a copy, it says why."""
    recipients: dict[str, Outcome]
    held_for: Sequence[str] = ()
    shown_reasons: Sequence[str] = ()
    """The reasons that the delivered copy may show."""
    matched_rules: Collection[Rule] = ()
    is_personal: bool = False
    """Some mailbox that the message may reach would decide otherwise than the headers, so delivery must ask."""


def same_for_all(envelope: Envelope, outcome: Outcome) -> Decision:
    return Decision(outcome, dict.fromkeys(envelope.recipients, outcome))


def readers_of(envelope: Envelope) -> dict[str, Reader]:
    """Where the recipients are not known for sure, the whole site stands for them."""
    if envelope.from_headers or not envelope.recipients:
        return dict.fromkeys(envelope.recipients or [""], _SITE)
    return {to: Reader(address := envelope.address_of(to), (address,)) for to in envelope.recipients}


def _is_listed(recipient: str, entries: Iterable[str]) -> bool:
    return not set(patterns_for(recipient)).isdisjoint(entries)


def _mildest(outcomes: Iterable[Outcome]) -> Outcome:
    return min(outcomes, key=lambda outcome: (outcome.score or 0.0) - outcome.tag_at)


def _agreed(outcomes: Collection[Outcome], wider: Outcome) -> Outcome:
    """Return the outcome that all of these share. If they differ it is the wider one, which holds nobody's choice."""
    are_alike = len({(outcome.score, outcome.tag_at) for outcome in outcomes}) == 1
    return _mildest(outcomes) if are_alike or all(one.is_spam != wider.is_spam for one in outcomes) else wider


def _shared_reasons(shown: Outcome, delivered: Collection[Outcome]) -> list[str]:
    """Name only the reasons that hold for all who get the copy, so that none learns another's rules or contacts."""

    def has(outcome: Outcome, reason: Adjustment) -> bool:
        return any(own._replace(change=reason.change) == reason for own in outcome.adjustments)

    labels = []
    for reason in shown.adjustments:
        if not reason.recipient or all(has(outcome, reason) for outcome in delivered):
            labels.append(reason.label)
        elif reason.change:
            labels.append("per-recipient")
    return list(dict.fromkeys(labels))


class Policy:
    def __init__(self, config: PolicyConfig) -> None:
        self.config = config
        self.exempt = frozenset(map(canonical, config.exempt_recipients))
        self.levels = lru_cache(_REMEMBERED_ADDRESSES)(lambda reader: config.levels_of(reader.names))
        tag_levels = [config.tag_at, *(entry.tag_at for entry in config.recipients.values() if entry.tag_at)]
        self.lowest_tag, self._highest_tag = min(tag_levels), max(tag_levels)
        # Below this score, mail from a sender of no standing has one outcome for everyone.
        self._alike_below = 0 if config.recipients else min(config.quarantine_at or inf, config.reject_at or inf)
        self._traps = frozenset(map(canonical, config.spam_traps))
        self._is_in = lru_cache(_REMEMBERED_ADDRESSES)(is_in_networks)

    def _is_relay(self, client: str) -> bool:
        return self._is_in(client, self.config.relays)

    def reason_to_skip(self, envelope: Envelope) -> str:
        """Say why a message counts as the site's own, if it does."""
        if envelope.login:
            return "authenticated"
        client = envelope.client_address
        is_internal = self._is_in(client, self.config.internal_networks) and not self._is_relay(client)
        return "internal network" if is_internal else ""

    def is_trapped(self, envelope: Envelope) -> bool:
        """Bounces, and mail that also names a real person, reach a trap by mistake too often to be learned."""
        if not (self._traps and envelope.sender and envelope.recipients) or envelope.from_headers:
            return False
        return all(_is_listed(envelope.address_of(recipient), self._traps) for recipient in envelope.recipients)

    def needs_proof(self, scan: Scan, envelope: Envelope, standing: Standing) -> bool:
        """Tell whether verifying the sender could change the action or the score of someone's spam."""
        if standing.is_empty:
            return False
        sender = standing.sender
        may_be_spam = (scan.score or 0) >= self.lowest_tag or sender.dangers or sender.previous_filter
        if ("block", True) in standing.personal or (may_be_spam and ("allow", False) in standing.personal):
            return True
        proved, unproved = (_Case(self, scan, standing.given(proof)) for proof in ("dkim", "no-proof"))
        for reader in {*readers_of(envelope).values(), _SITE}:
            one, other = proved.adjusted(reader).score, unproved.adjusted(reader).score
            if one != other and max(one, other) >= self.lowest_tag:
                return True
        return False

    def decide(
        self,
        scan: Scan,
        envelope: Envelope,
        obstacles: Obstacles = NO_OBSTACLES,
        standing: Standing = STRANGER,
        delivery_asks: Callable[[], bool] = lambda: False,
    ) -> Decision:
        """Decide in the milter, where a message has one SMTP answer and one set of headers for all its recipients."""
        skip_reason, score, tag_at = self.reason_to_skip(envelope), scan.score, self.config.tag_at
        if skip_reason and not scan.gtube:
            return same_for_all(envelope, Outcome("skip", skip_reason, score))
        if score is not None and score < self._alike_below and standing.is_empty:  # Most mail is this simple.
            return same_for_all(envelope, Outcome("tag" if score >= tag_at else "pass", "", score, tag_at))
        if self.config.shadow or skip_reason:
            obstacles = Obstacles(both=skip_reason or "would {}")
        elif self._is_relay(envelope.client_address):  # It would send a bounce to a forged sender.
            obstacles = obstacles._replace(reject="a relay's mail is not rejected")
        if not envelope.recipients:  # The mail server would discard it, and nobody would have a copy.
            obstacles = obstacles._replace(hold="its recipients are not known")

        case, readers = _Case(self, scan, standing), readers_of(envelope)
        own = {reader: case.outcome(reader, obstacles) for reader in readers.values()}
        if len({outcome.action == "reject" for outcome in own.values()}) > 1:
            obstacles = obstacles._replace(reject="not rejected, for another recipient's sake")
            own = {reader: case.outcome(reader, obstacles) for reader in own}

        shown, is_personal = _mildest(own.values()), False
        if delivered := [outcome for outcome in own.values() if outcome.action not in ("hold", "reject")]:
            domains = {Reader(f"@{domain_of(reader.address)}", ()) for reader in own}
            impersonal = _agreed(list(map(case.verdict, domains)), case.verdict(_SITE))
            shown = _agreed(delivered, impersonal)
            is_personal = self._may_differ(shown, [impersonal, *delivered], standing)
            if any(outcome.is_spam != shown.is_spam for outcome in delivered) and not delivery_asks():
                own = {reader: case.under_headers(shown, own[reader], reader, obstacles) for reader in own}
        recipients = {to: own[readers[to]] for to in envelope.recipients}
        return Decision(
            overall=shown,
            recipients=recipients,
            held_for=[to for to, outcome in recipients.items() if outcome.action == "hold"],
            shown_reasons=_shared_reasons(shown, [outcome for outcome in own.values() if outcome.action != "hold"]),
            matched_rules={rule for reader in own if (rule := case.adjusted(reader).rule)},
            is_personal=is_personal,
        )

    def _may_differ(self, shown: Outcome, outcomes: Sequence[Outcome], standing: Standing) -> bool:
        """An alias may take the message to any mailbox, so everyone's rules and levels are considered."""
        return any((kind == "block") != shown.is_spam for kind, _ in standing.personal) or any(
            outcome.is_spam != shown.is_spam or self.lowest_tag <= (outcome.score or 0) < self._highest_tag
            for outcome in outcomes
        )

    def at_delivery(
        self, scan: Scan, standing: Standing, mailbox: Reader, ways: Sequence[Reader]
    ) -> tuple[Outcome, Rule | None]:
        """Decide for one mailbox. The admin's settings for the ways by which it may have come hold if they agree."""
        case = _Case(self, scan, standing)
        return _agreed(list(map(case.verdict, ways)), case.verdict(mailbox)), case.adjusted(mailbox).rule


class _Case:
    """One message, as it is to each reader alone."""

    def __init__(self, policy: Policy, scan: Scan, standing: Standing) -> None:
        self._policy, self._scan, self._standing = policy, scan, standing
        self._adjusted: dict[Reader, Adjusted] = {}

    def adjusted(self, reader: Reader) -> Adjusted:
        if reader not in self._adjusted:
            tag_at = self._policy.levels(reader).tag_at
            self._adjusted[reader] = adjust(self._standing, reader, self._scan.score or 0.0, tag_at)
        return self._adjusted[reader]

    def verdict(self, reader: Reader) -> Outcome:
        """Say whether the message is spam, which is all that headers and mailboxes can act on."""
        scan, adjusted, tag_at = self._scan, self.adjusted(reader), self._policy.levels(reader).tag_at
        is_spam = adjusted.score >= tag_at
        overrules_other_filter = self._standing.sender.previous_filter and adjusted.is_trusted
        if scan.score is None and not (is_spam or overrules_other_filter):
            return Outcome("unscanned", scan.fault)
        return Outcome("tag" if is_spam else "pass", scan.fault, adjusted.score, tag_at, adjusted.adjustments)

    def outcome(self, reader: Reader, obstacles: Obstacles) -> Outcome:
        """Return the strongest action that the reader's levels ask for and that nothing is in the way of."""
        verdict = self.verdict(reader)
        if not verdict.is_spam:
            return verdict
        levels, score = self._policy.levels(reader), self.adjusted(reader).score
        reasons = [verdict.reason] if verdict.reason else []
        steps: list[tuple[Action, bool, str]] = [
            # The points that a block, a danger or the previous filter adds never reject a message.
            ("reject", min(score, self._scan.score or 0.0) >= (levels.reject_at or inf), obstacles.reject),
            ("hold", score >= (levels.quarantine_at or inf), obstacles.hold),
        ]
        for action, is_due, obstacle in steps:
            if not is_due:
                continue
            if spared := self._why_only_tag(reader, obstacles):
                return verdict._replace(reason=spared.format(action))
            if not obstacle:
                return verdict._replace(action=action, reason=", ".join(reasons))
            reasons.append(obstacle)
        return verdict._replace(reason=", ".join(reasons))

    def _why_only_tag(self, reader: Reader, obstacles: Obstacles) -> str:
        """Mail to an alias is spared if a user whom it reaches would have it spared."""
        users = (Reader(reader.address, (user,)) for user in self._standing.users.get(reader.address, ()))
        adjusted = list(map(self.adjusted, (reader, *users)))
        if _is_listed(reader.address, self._policy.exempt):
            return "exempt recipient"
        if any(one.is_trusted for one in adjusted):
            return "trusted sender"
        if obstacles.both:
            return obstacles.both
        if any(adjustment.proof in UNKNOWN for one in adjusted for adjustment in one.adjustments):
            return "too unsure of the sender to {}"
        return "" if self._scan.can_enforce or self._scan.gtube else "too few ham samples to {}"

    def under_headers(self, shown: Outcome, own: Outcome, reader: Reader, obstacles: Obstacles) -> Outcome:
        """Without Dovecot, the headers decide for all who get the message. A copy that they would let in is held."""
        if own.action == "hold" or own.is_spam == shown.is_spam:
            return own
        if shown.is_spam:
            return own._replace(action="tag", reason="spam for the other recipients")
        has_quarantine = self._policy.levels(reader).quarantine_at
        can_hold = has_quarantine and not (obstacles.hold or self._why_only_tag(reader, obstacles))
        return own._replace(action="hold" if can_hold else "pass", reason="not spam for the other recipients")
