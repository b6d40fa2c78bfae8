"""Decide a message's outcome for each recipient, from its scan, its sender's standing and the settings.

Nothing here does I/O.
"""

from collections.abc import Iterable
from functools import lru_cache
from typing import Literal, NamedTuple

from milterd.bayes.scale import MIN_SAMPLES
from milterd.config import Levels, PolicyConfig
from milterd.decisions.adjustments import UNKNOWN, Adjustment
from milterd.decisions.records import Action, Outcome
from milterd.mail.addresses import is_in_networks, patterns_for
from milterd.mail.envelope import Envelope
from milterd.senders.lookup import deciding_recipients
from milterd.senders.rule import Rule
from milterd.senders.standing import STRANGER, Adjusted, Standing, adjust

Client = Literal["outside", "internal", "relay"]

_REMEMBERED_ADDRESSES = 4096
_SPAM = frozenset(("tag", "hold", "reject"))


class Scan(NamedTuple):
    """What the model in service made of a message. `score` is None if it has no opinion."""

    score: float | None = None
    probability: float = 0.0
    model: str = "none"
    can_enforce: bool = False
    gtube: bool = False
    fault: str = ""
    samples: tuple[int, int] = (0, 0)
    """The numbers of spam and ham samples, while there are too few."""

    @property
    def may_be_spam(self) -> bool:
        """No level can be set below one point, so a message with less has nothing to gain from trust."""
        return self.score is not None and self.score >= 1


class Obstacles(NamedTuple):
    """Why a message cannot be held, why it cannot be rejected, or why it can only be tagged. Each may be empty."""

    hold: str = ""
    reject: str = ""
    both: str = ""
    """The name of the action that was wanted takes the place of {} in this reason."""


NO_OBSTACLES = Obstacles()


class Decision(NamedTuple):
    overall: Outcome
    """The outcome that the delivered copy's headers show. If nobody gets a copy, its action is hold or reject."""
    recipients: dict[str, Outcome]
    matched_rules: tuple[Rule, ...] = ()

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


def not_ready_reason(spam: int, ham: int) -> str:
    if min(spam, ham) >= MIN_SAMPLES:
        return "not ready: no usable model has been built from the samples"
    return f"not ready: {spam} spam and {ham} ham samples, needs {MIN_SAMPLES} of each"


def _is_listed(recipient: str, entries: Iterable[str]) -> bool:
    return not set(patterns_for(recipient)).isdisjoint(entries)


class Policy:
    def __init__(self, config: PolicyConfig) -> None:
        self.config = config
        self._exempt = frozenset(entry.lower() for entry in config.exempt_recipients)
        self._traps = frozenset(entry.lower() for entry in config.spam_traps)
        self._client = lru_cache(_REMEMBERED_ADDRESSES)(self._kind_of_client)
        self._levels = lru_cache(_REMEMBERED_ADDRESSES)(config.levels_for)

    def _kind_of_client(self, client_address: str) -> Client:
        if self.config.relays and is_in_networks(client_address, self.config.relays):
            return "relay"
        return "internal" if is_in_networks(client_address, self.config.internal_networks) else "outside"

    def reason_to_skip(self, envelope: Envelope) -> str:
        """Say why a message counts as the site's own, if it does."""
        if envelope.login:
            return "authenticated"
        return "internal network" if self._client(envelope.client_address) == "internal" else ""

    def is_relayed(self, envelope: Envelope) -> bool:
        return self._client(envelope.client_address) == "relay"

    def is_trapped(self, envelope: Envelope) -> bool:
        """Bounces, and mail that also names a real person, reach a trap by mistake too often to be learned."""
        if not (self._traps and envelope.sender and envelope.recipients) or envelope.from_headers:
            return False
        return all(_is_listed(recipient, self._traps) for recipient in envelope.recipients)

    def needs_proof(self, scan: Scan, envelope: Envelope, standing: Standing) -> bool:
        """Tell whether verifying the sender would change the action or the score of someone's spam."""
        if not (standing.rules or standing.correspondents):
            return False
        proved, unproved = (
            self.decide(scan, envelope, standing=standing._replace(proof=proof)) for proof in ("dkim", "no-proof")
        )
        return any(
            (one.action, one.score) != (other.action, other.score) and not _SPAM.isdisjoint((one.action, other.action))
            for one, other in zip(
                (proved.overall, *proved.recipients.values()),
                (unproved.overall, *unproved.recipients.values()),
                strict=True,
            )
        )

    def decide(
        self, scan: Scan, envelope: Envelope, obstacles: Obstacles = NO_OBSTACLES, standing: Standing = STRANGER
    ) -> Decision:
        """A message has one SMTP answer and one set of headers, so its recipients' outcomes depend on each other.

        It is rejected only if that is the outcome for all, and tagged only if it is spam for all who get it.
        """
        skip_reason = self.reason_to_skip(envelope)
        if skip_reason and not scan.gtube:
            return _for_all(envelope, Outcome("skip", skip_reason))
        obstacles = self._with_own_obstacles(obstacles, envelope, skip_reason, standing)
        adjusted = {
            recipient: adjust(standing, recipient, scan.score or 0.0, self._levels(recipient).tag_at)
            for recipient in deciding_recipients(envelope)
        }
        outcomes = {recipient: self._outcome(recipient, scan, adjusted[recipient], obstacles) for recipient in adjusted}
        matched = tuple({found.rule for found in adjusted.values() if found.rule}) if standing.rules else ()
        if len(outcomes) == 1:
            (outcome,) = outcomes.values()
            return Decision(outcome, dict.fromkeys(envelope.recipients, outcome), matched)

        actions = {outcome.action for outcome in outcomes.values()}
        if "reject" in actions and len(actions) > 1:
            obstacles = obstacles._replace(reject="not rejected, for another recipient's sake")
            for recipient in outcomes:
                outcomes[recipient] = self._outcome(recipient, scan, adjusted[recipient], obstacles)
        # The delivered copy shows the outcome of the recipient for whom it is least like spam.
        delivered = [outcome for outcome in outcomes.values() if outcome.action not in ("hold", "reject")]
        overall = min(delivered or outcomes.values(), key=_margin)
        if overall.action not in _SPAM:
            for recipient, outcome in outcomes.items():
                if outcome.action == "tag":
                    outcomes[recipient] = self._without_tag(recipient, outcome, adjusted[recipient], obstacles)
        return Decision(overall, outcomes, matched)

    def _with_own_obstacles(
        self, obstacles: Obstacles, envelope: Envelope, skip_reason: str, standing: Standing
    ) -> Obstacles:
        if self.config.shadow:
            return Obstacles(both="would {}")
        if skip_reason:
            return Obstacles(both=skip_reason)
        if standing.proof in UNKNOWN:
            return Obstacles(both="too unsure of the sender to {}")
        if self.is_relayed(envelope):  # The relay would send a bounce to a forged sender.
            return obstacles._replace(reject="a relay's mail is not rejected")
        return obstacles

    def _outcome(self, recipient: str, scan: Scan, adjusted: Adjusted, obstacles: Obstacles) -> Outcome:
        levels: Levels = self._levels(recipient)
        action: Action = "pass"
        reason = ""
        if scan.score is None:
            action, reason = ("unscanned", scan.fault) if scan.fault else ("not-ready", not_ready_reason(*scan.samples))
            if adjusted.score < levels.tag_at and not adjusted.overrules_previous_filter:
                return Outcome(action, reason)
            action = "tag" if adjusted.score >= levels.tag_at else "pass"
        elif adjusted.score >= levels.tag_at:
            action, reason = self._action_for_spam(recipient, scan, adjusted, obstacles)
        return Outcome(action, reason, adjusted.score, levels.tag_at, adjusted.adjustments)

    def _action_for_spam(
        self, recipient: str, scan: Scan, adjusted: Adjusted, obstacles: Obstacles
    ) -> tuple[Action, str]:
        """Return the strongest action that the recipient's levels ask for, and that nothing stands in the way of."""
        levels: Levels = self._levels(recipient)
        steps: list[tuple[Action, float | None, float, str]] = [
            # The points that a block or the previous filter adds never reject a message.
            ("reject", levels.reject_at, min(adjusted.score, scan.score or 0.0), obstacles.reject),
            ("hold", levels.quarantine_at, adjusted.score, obstacles.hold),
        ]
        reasons: list[str] = []
        for action, level, score, obstacle in steps:
            if level is None or score < level:
                continue
            if _is_listed(recipient, self._exempt):
                return "tag", "exempt recipient"
            if adjusted.is_trusted:
                return "tag", "trusted sender"
            if obstacles.both:
                return "tag", obstacles.both.format(action)
            if not (scan.can_enforce or scan.gtube):
                return "tag", f"too few ham samples to {action}"
            if not obstacle:
                return action, ", ".join(reasons)
            reasons.append(obstacle)
        return "tag", ", ".join(reasons)

    def _without_tag(self, recipient: str, outcome: Outcome, adjusted: Adjusted, obstacles: Obstacles) -> Outcome:
        """Another recipient gets the message untagged. A block can then be honoured only by holding this copy."""
        may_hold = self._levels(recipient).quarantine_at is not None and not _is_listed(recipient, self._exempt)
        if adjusted.is_blocked and may_hold and not (obstacles.hold or obstacles.both):
            return outcome._replace(action="hold", reason="blocked, but not spam for another recipient")
        return outcome._replace(action="pass", reason="not spam for another recipient")


def _for_all(envelope: Envelope, outcome: Outcome) -> Decision:
    return Decision(outcome, dict.fromkeys(envelope.recipients, outcome))


def _margin(outcome: Outcome) -> float:
    return (outcome.score or 0.0) - outcome.tag_at
