"""Decide a message's outcome for each recipient, from its scan, its envelope and the settings. Nothing does I/O."""

import ipaddress
from collections.abc import Iterable
from functools import lru_cache
from typing import Literal, NamedTuple

from milterd.bayes.scale import MIN_SAMPLES
from milterd.config import Levels, PolicyConfig, parse_network
from milterd.decisions.records import Action, Outcome
from milterd.mail.envelope import Envelope, patterns_for

Client = Literal["outside", "internal", "relay"]

_REMEMBERED_ADDRESSES = 4096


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

    @property
    def held_for(self) -> list[str]:
        return [recipient for recipient, outcome in self.recipients.items() if outcome.action == "hold"]


def not_ready_reason(spam: int, ham: int) -> str:
    return f"not ready: {spam} spam and {ham} ham samples, needs {MIN_SAMPLES} of each"


def _is_listed(recipient: str, entries: Iterable[str]) -> bool:
    return not set(patterns_for(recipient)).isdisjoint(entries)


class Policy:
    def __init__(self, config: PolicyConfig) -> None:
        self.config = config
        self._relays = [parse_network(network) for network in config.relays]
        self._internal = [parse_network(network) for network in config.internal_networks]
        self._exempt = frozenset(entry.lower() for entry in config.exempt_recipients)
        self._traps = frozenset(entry.lower() for entry in config.spam_traps)
        self._client = lru_cache(_REMEMBERED_ADDRESSES)(self._kind_of_client)
        self._levels = lru_cache(_REMEMBERED_ADDRESSES)(config.levels_for)

    def _kind_of_client(self, client_address: str) -> Client:
        try:
            address = ipaddress.ip_address(client_address.removeprefix("::ffff:"))
        except ValueError:  # The mail server does not know the address.
            return "outside"
        if any(address in network for network in self._relays):
            return "relay"
        return "internal" if any(address in network for network in self._internal) else "outside"

    def reason_to_skip(self, envelope: Envelope) -> str:
        """Say why a message counts as the site's own, if it does."""
        if envelope.authenticated:
            return "authenticated"
        return "internal network" if self._client(envelope.client_address) == "internal" else ""

    def is_trapped(self, envelope: Envelope) -> bool:
        """Bounces, and mail that also names a real person, reach a trap by mistake too often to be learned."""
        if not (self._traps and envelope.sender and envelope.recipients) or envelope.from_headers:
            return False
        return all(_is_listed(recipient, self._traps) for recipient in envelope.recipients)

    def decide(self, scan: Scan, envelope: Envelope, obstacles: Obstacles = NO_OBSTACLES) -> Decision:
        """A message has one SMTP answer and one set of headers, so its recipients' outcomes depend on each other.

        It is rejected only if that is the outcome for all, and tagged only if it is spam for all who get it.
        """
        skip_reason = self.reason_to_skip(envelope)
        if skip_reason and not scan.gtube:
            return _for_all(envelope, Outcome("skip", skip_reason))
        if scan.fault:
            return _for_all(envelope, Outcome("unscanned", scan.fault))
        if scan.score is None:
            return _for_all(envelope, Outcome("not-ready", not_ready_reason(*scan.samples)))
        obstacles = self._with_own_obstacles(obstacles, scan, envelope, skip_reason)
        if envelope.from_headers or not envelope.recipients:
            return _for_all(envelope, self._outcome("", scan.score, obstacles))

        outcomes = {recipient: self._outcome(recipient, scan.score, obstacles) for recipient in envelope.recipients}
        if len(outcomes) == 1:
            return Decision(next(iter(outcomes.values())), outcomes)
        actions = {outcome.action for outcome in outcomes.values()}
        if "reject" in actions and len(actions) > 1:
            obstacles = obstacles._replace(reject="not rejected, for another recipient's sake")
            outcomes = {recipient: self._outcome(recipient, scan.score, obstacles) for recipient in outcomes}
        return _with_one_set_of_headers(outcomes)

    def _with_own_obstacles(self, obstacles: Obstacles, scan: Scan, envelope: Envelope, skip_reason: str) -> Obstacles:
        if self.config.shadow:
            return Obstacles(both="would {}")
        if skip_reason:
            return Obstacles(both=skip_reason)
        if not (scan.can_enforce or scan.gtube):
            return Obstacles(both="too few ham samples to {}")
        if self._client(envelope.client_address) == "relay":  # The relay would send a bounce to a forged sender.
            return obstacles._replace(reject="a relay's mail is not rejected")
        return obstacles

    def _outcome(self, recipient: str, score: float, obstacles: Obstacles) -> Outcome:
        """Return the strongest action that the recipient's levels ask for, and that nothing stands in the way of."""
        levels: Levels = self._levels(recipient)
        if score < levels.tag_at:
            return Outcome("pass", "", score, levels.tag_at)
        steps: list[tuple[Action, float | None, str]] = [
            ("reject", levels.reject_at, obstacles.reject),
            ("hold", levels.quarantine_at, obstacles.hold),
        ]
        reasons: list[str] = []
        for action, level, obstacle in steps:
            if level is None or score < level:
                continue
            if _is_listed(recipient, self._exempt):
                return Outcome("tag", "exempt recipient", score, levels.tag_at)
            if obstacles.both:
                return Outcome("tag", obstacles.both.format(action), score, levels.tag_at)
            if not obstacle:
                return Outcome(action, ", ".join(reasons), score, levels.tag_at)
            reasons.append(obstacle)
        return Outcome("tag", ", ".join(reasons), score, levels.tag_at)


def _for_all(envelope: Envelope, outcome: Outcome) -> Decision:
    return Decision(outcome, dict.fromkeys(envelope.recipients, outcome))


def _margin(outcome: Outcome) -> float:
    return (outcome.score or 0.0) - outcome.tag_at


def _with_one_set_of_headers(outcomes: dict[str, Outcome]) -> Decision:
    """The delivered copy shows the outcome of the recipient for whom it is least like spam."""
    delivered = [outcome for outcome in outcomes.values() if outcome.action in ("pass", "tag")]
    overall = min(delivered or outcomes.values(), key=_margin)
    if overall.action == "pass":
        for recipient, outcome in outcomes.items():
            if outcome.action == "tag":
                outcomes[recipient] = outcome._replace(action="pass", reason="not spam for another recipient")
    return Decision(overall, outcomes)
