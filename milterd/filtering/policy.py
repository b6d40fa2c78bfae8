"""Decide a message's outcome for each recipient, from its scan, its sender's standing and the settings.

The site decides in the milter, and a person decides at delivery. Nothing here does I/O.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from functools import lru_cache
from typing import Literal, NamedTuple

from milterd.config import PolicyConfig
from milterd.decisions.adjustments import UNKNOWN, Adjustment
from milterd.decisions.records import Action, Outcome
from milterd.mail.addresses import canonical, domain_of, is_in_networks, patterns_for
from milterd.mail.envelope import Envelope
from milterd.senders.rule import Rule
from milterd.senders.standing import STRANGER, Adjusted, Reader, Standing, adjust

Client = Literal["outside", "internal", "relay"]

_REMEMBERED_ADDRESSES = 4096
_SITE = Reader("", ())


class Scan(NamedTuple):
    """What the model in service made of a message. After a fault of ours, `score` is None."""

    score: float | None = None
    probability: float = 0.0
    model: str = "none"
    can_enforce: bool = False
    gtube: bool = False
    fault: str = ""
    tags_only: bool = False
    """The site has no model of its own yet, so its other filter must go on working."""


class Obstacles(NamedTuple):
    """Why a message cannot be held, why it cannot be rejected, or why it can only be tagged. Each may be empty."""

    hold: str = ""
    reject: str = ""
    both: str = ""
    """The name of the action that was wanted takes the place of {} in this reason."""


NO_OBSTACLES = Obstacles()


class Decision(NamedTuple):
    overall: Outcome
    """The outcome that the delivered copy's headers show. If nobody gets a copy, it says why."""
    recipients: dict[str, Outcome]
    matched_rules: tuple[Rule, ...] = ()
    is_personal: bool = False
    """Some mailbox that the message may reach would decide otherwise than the headers, so delivery must ask."""

    @property
    def held_for(self) -> list[str]:
        return [recipient for recipient, outcome in self.recipients.items() if outcome.action == "hold"]

    @property
    def shown_reasons(self) -> list[str]:
        """List the reasons that the delivered copy may show. No recipient learns another's rules or correspondents."""
        if not self.overall.adjustments:
            return []
        readers = [outcome for outcome in self.recipients.values() if outcome.action != "hold"]
        labels = []
        for adjustment in self.overall.adjustments:
            if not adjustment.recipient or all(_names(adjustment, reader) for reader in readers):
                labels.append(adjustment.label)
            elif adjustment.change:
                labels.append("per-recipient")
        return list(dict.fromkeys(labels))


def _names(adjustment: Adjustment, outcome: Outcome) -> bool:
    """Tell whether the outcome has the same reason, whatever points that came to."""
    return any(own._replace(change=adjustment.change) == adjustment for own in outcome.adjustments)


def _is_listed(recipient: str, entries: Iterable[str]) -> bool:
    return not set(patterns_for(recipient)).isdisjoint(entries)


def _margin(outcome: Outcome) -> float:
    return (outcome.score or 0.0) - outcome.tag_at


def _agreed(outcomes: Collection[Outcome], wider: Outcome) -> Outcome:
    """Return the outcome that all of these share. If they differ it is the wider one, which holds nobody's choice."""
    are_alike = len({(outcome.score, outcome.tag_at) for outcome in outcomes}) == 1
    if are_alike or all(outcome.is_spam != wider.is_spam for outcome in outcomes):
        return min(outcomes, key=_margin)
    return wider


def readers_of(envelope: Envelope) -> dict[str, Reader]:
    """Where the recipients are not known for sure, the whole site stands for them."""
    if envelope.from_headers or not envelope.recipients:
        return dict.fromkeys(envelope.recipients or [""], _SITE)
    return {to: Reader(address := envelope.address_of(to), (address,)) for to in envelope.recipients}


class Policy:
    def __init__(self, config: PolicyConfig) -> None:
        self.config = config
        self._exempt = frozenset(map(canonical, config.exempt_recipients))
        self._traps = frozenset(map(canonical, config.spam_traps))
        self._client = lru_cache(_REMEMBERED_ADDRESSES)(self._kind_of_client)
        self._levels = lru_cache(_REMEMBERED_ADDRESSES)(lambda reader: config.levels_of(reader.names))
        tag_levels = [config.tag_at, *(entry.tag_at for entry in config.recipients.values() if entry.tag_at)]
        self._lowest, self._highest = min(tag_levels), max(tag_levels)

    def _kind_of_client(self, client_address: str) -> Client:
        if self.config.relays and is_in_networks(client_address, self.config.relays):
            return "relay"
        return "internal" if is_in_networks(client_address, self.config.internal_networks) else "outside"

    def reason_to_skip(self, envelope: Envelope) -> str:
        """Say why a message counts as the site's own, if it does."""
        if envelope.login:
            return "authenticated"
        return "internal network" if self._client(envelope.client_address) == "internal" else ""

    def is_trapped(self, envelope: Envelope) -> bool:
        """Bounces, and mail that also names a real person, reach a trap by mistake too often to be learned."""
        if not (self._traps and envelope.sender and envelope.recipients) or envelope.from_headers:
            return False
        return all(_is_listed(envelope.address_of(recipient), self._traps) for recipient in envelope.recipients)

    def needs_proof(self, scan: Scan, readers: Iterable[Reader], standing: Standing) -> bool:
        """Tell whether verifying the sender could change the action or the score of someone's spam."""
        if standing.is_empty:
            return False
        sender = standing.sender
        may_be_spam = (scan.score or 0) >= self._lowest or sender.dangers or sender.previous_filter
        if ("block", True) in standing.personal or (may_be_spam and ("allow", False) in standing.personal):
            return True
        proved, unproved = standing.given("dkim"), standing.given("no-proof")
        for reader in {*readers, _SITE}:
            one, other = (self._adjusted(scan, either, reader).score for either in (proved, unproved))
            if one != other and max(one, other) >= self._lowest:
                return True
        return False

    def decide(
        self,
        scan: Scan,
        envelope: Envelope,
        obstacles: Obstacles = NO_OBSTACLES,
        standing: Standing = STRANGER,
        delivery_asks: Callable[[], bool] = bool,
    ) -> Decision:
        """A message has one SMTP answer and one set of headers. It is rejected only if that is the outcome for all."""
        skip_reason = self.reason_to_skip(envelope)
        if skip_reason and not scan.gtube:
            skipped = Outcome("skip", skip_reason, scan.score)
            return Decision(skipped, dict.fromkeys(envelope.recipients, skipped))
        if scan.score is not None and scan.score < self._lowest and standing.is_empty and not self.config.recipients:
            passed = Outcome("pass", "", scan.score, self.config.tag_at)  # Most mail is this simple.
            return Decision(passed, dict.fromkeys(envelope.recipients, passed))
        if self.config.shadow or skip_reason:
            obstacles = Obstacles(both=skip_reason or "would {}")
        elif self._client(envelope.client_address) == "relay":  # It would send a bounce to a forged sender.
            obstacles = obstacles._replace(reject="a relay's mail is not rejected")
        readers = readers_of(envelope)
        adjusted = {reader: self._adjusted(scan, standing, reader) for reader in readers.values()}
        own = {reader: self._outcome(scan, standing, reader, adjusted[reader], obstacles) for reader in adjusted}
        if len(own) > 1 and len({outcome.action == "reject" for outcome in own.values()}) > 1:
            obstacles = obstacles._replace(reject="not rejected, for another recipient's sake")
            own = {reader: self._outcome(scan, standing, reader, adjusted[reader], obstacles) for reader in adjusted}
        delivered = [outcome for outcome in own.values() if outcome.action not in ("hold", "reject")]
        shown, is_personal = min(delivered or own.values(), key=_margin), False
        if delivered and (self.config.recipients or not standing.is_empty):
            domains = {Reader(f"@{domain_of(reader.address)}", ()) for reader in own}
            common = _agreed([self._tagging(scan, standing, one) for one in domains], self._tagging(scan, standing))
            shown = _agreed(delivered, common)
            is_personal = self._may_differ(shown, [common, *delivered], standing)
            if any(outcome.is_spam != shown.is_spam for outcome in delivered) and not delivery_asks():
                own = {to: self._under(shown, own[to], scan, standing, to, obstacles) for to in own}
        matched = tuple({found.rule for found in adjusted.values() if found.rule}) if standing.rules else ()
        return Decision(shown, {to: own[readers[to]] for to in envelope.recipients}, matched, is_personal)

    def at_delivery(
        self, scan: Scan, standing: Standing, mailbox: Reader, ways: Sequence[Reader]
    ) -> tuple[Outcome, Rule | None]:
        """Decide for one mailbox. The admin's settings for the ways by which it may have come hold if they agree."""
        outcomes = [self._tagging(scan, standing, way) for way in ways]
        return _agreed(outcomes, self._tagging(scan, standing, mailbox)), self._adjusted(scan, standing, mailbox).rule

    def _may_differ(self, shown: Outcome, outcomes: Sequence[Outcome], standing: Standing) -> bool:
        """An alias may take the message to any mailbox, so everyone's rules and levels are considered."""
        return any((kind == "block") != shown.is_spam for kind, _ in standing.personal) or any(
            outcome.is_spam != shown.is_spam or self._lowest <= (outcome.score or 0) < self._highest
            for outcome in outcomes
        )

    def _adjusted(self, scan: Scan, standing: Standing, reader: Reader) -> Adjusted:
        score = scan.score or 0.0
        return Adjusted(score) if standing.is_empty else adjust(standing, reader, score, self._levels(reader).tag_at)

    def _tagging(self, scan: Scan, standing: Standing, reader: Reader = _SITE) -> Outcome:
        return self._outcome(scan, standing, reader, self._adjusted(scan, standing, reader), None)

    def _outcome(
        self, scan: Scan, standing: Standing, reader: Reader, adjusted: Adjusted, obstacles: Obstacles | None
    ) -> Outcome:
        """Return the strongest action that the levels ask for and that nothing is in the way of. None only tags."""
        levels = self._levels(reader)
        outcome = Outcome("pass", scan.fault, adjusted.score, levels.tag_at, adjusted.adjustments)
        if adjusted.score < levels.tag_at:
            is_allowed = standing.sender.previous_filter and adjusted.is_trusted
            return Outcome("unscanned", scan.fault) if scan.score is None and not is_allowed else outcome
        steps: list[tuple[Action, float | None, float]] = [
            # The points that a block, a danger or the previous filter adds never reject a message.
            ("reject", levels.reject_at, min(adjusted.score, scan.score or 0.0)),
            ("hold", levels.quarantine_at, adjusted.score),
        ]
        reasons = [scan.fault] if scan.fault else []
        for action, level, score in steps:
            if obstacles is None or level is None or score < level:
                continue
            if spared := self._why_only_tag(scan, standing, reader, obstacles):
                return outcome._replace(action="tag", reason=spared.format(action))
            if not (obstacle := obstacles.reject if action == "reject" else obstacles.hold):
                return outcome._replace(action=action, reason=", ".join(reasons))
            reasons.append(obstacle)
        return outcome._replace(action="tag", reason=", ".join(reasons))

    def _why_only_tag(self, scan: Scan, standing: Standing, reader: Reader, obstacles: Obstacles) -> str:
        """Mail to an alias is spared if a user whom it reaches would have it spared."""
        users = (Reader(reader.address, (user,)) for user in standing.users.get(reader.address, ()))
        adjusted = [self._adjusted(scan, standing, one) for one in (reader, *users)]
        if _is_listed(reader.address, self._exempt):
            return "exempt recipient"
        if any(one.is_trusted for one in adjusted):
            return "trusted sender"
        if obstacles.both:
            return obstacles.both
        if any(adjustment.proof in UNKNOWN for one in adjusted for adjustment in one.adjustments):
            return "too unsure of the sender to {}"
        return "" if scan.can_enforce or scan.gtube else "too few ham samples to {}"

    def _under(
        self, shown: Outcome, own: Outcome, scan: Scan, standing: Standing, reader: Reader, obstacles: Obstacles
    ) -> Outcome:
        """Without Dovecot, the headers decide for all who get the message. A copy that they would let in is held."""
        if own.action == "hold" or own.is_spam == shown.is_spam:
            return own
        if shown.is_spam:
            return own._replace(action="tag", reason="spam for the other recipients")
        if self._levels(reader).quarantine_at and not (
            obstacles.hold or self._why_only_tag(scan, standing, reader, obstacles)
        ):
            return own._replace(action="hold", reason="not spam for the other recipients")
        return own._replace(action="pass", reason="not spam for the other recipients")
