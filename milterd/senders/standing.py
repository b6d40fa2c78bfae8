"""What a sender's standing does to a message's points for one recipient. Nothing here does I/O."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from milterd.decisions.adjustments import PROOFS, UNKNOWN, UNPROVED, Adjustment
from milterd.mail.addresses import is_in_networks, patterns_for
from milterd.senders.rule import Kind, Rule

TRUST_POINTS = 10.0
_TRUSTED = ("allowed", "reply", "delivery-report", "correspondent", "regular")


class Sender(Struct, frozen=True, array_like=True):
    """What holds of a message for every recipient, apart from its content. It is part of the stored `Ticket`."""

    author: str = ""
    """The From address, if there is exactly one."""
    clients: tuple[str, ...] = ()
    """The SMTP client's address and, behind a listed relay, the one that the relay had the message from."""
    names: tuple[str, ...] = ()
    """The ways in which someone's rule names the sender or its network, the most specific first."""
    envelope_names: tuple[str, ...] = ()
    """The same for the envelope's sender, for which only a block that was set by hand holds."""
    is_regular: bool = False
    previous_filter: bool = False
    """The filter before ours called the message spam."""
    dangers: tuple[Adjustment, ...] = ()
    proof: str = ""
    """One of PROOFS or DOUBTS. While it is empty, nothing that depends on proof counts."""


class Standing(Struct, frozen=True):
    """All that is known of a message apart from its content. Addresses are canonical."""

    sender: Sender = Sender()
    rules: Mapping[str, Sequence[Rule]] = {}
    """The rules that name the sender, under the recipient that each is for, the most specific first."""
    answers: Mapping[str, str] = {}
    """It has "reply" or "delivery-report" for each recipient whose own mail the message answers."""
    correspondents: frozenset[str] = frozenset()
    """The recipients who have written to the sender."""
    users: Mapping[str, Sequence[str]] = {}
    """For each recipient that moves have shown to be an alias, the users whom it reaches."""
    personal: frozenset[tuple[Kind, bool]] = frozenset()
    """The kind and `unverified` of anyone's own rules about the sender. An alias may yet take the message to them."""

    @property
    def is_empty(self) -> bool:
        """Nothing here changes anyone's points, as is the case with most mail."""
        sender = self.sender
        has_facts = sender.is_regular or sender.dangers or sender.previous_filter
        return not (has_facts or self.rules or self.personal or self.answers or self.correspondents)

    def given(self, proof: str, dangers: Sequence[Adjustment] = ()) -> "Standing":
        return replace(self, sender=replace(self.sender, proof=proof, dangers=(*self.sender.dangers, *dangers)))


STRANGER = Standing()


class Reader(NamedTuple):
    """Whose settings decide. The milter knows only the address, and delivery also knows the mailbox."""

    address: str
    """What the message was sent to. An @domain stands for that domain's settings alone, and "" for the site's."""
    own: tuple[str, ...]
    """The names whose personal rules count. One user's choice does not hold for others whom their address reaches."""

    @property
    def names(self) -> list[str]:
        """List the names whose rules and levels hold, the most specific first. The last is the whole site."""
        patterns = dict.fromkeys(pattern for name in (self.address, *self.own) for pattern in patterns_for(name))
        return [*sorted(patterns, key=lambda name: name.startswith("@")), ""]


class Adjusted(NamedTuple):
    """A message's points for one reader, and the reasons for which they differ from those of its content."""

    score: float
    adjustments: tuple[Adjustment, ...] = ()
    is_trusted: bool = False
    """The message is neither held nor rejected."""
    rule: Rule | None = None
    """The rule that matched."""


def _proof_for(rule: Rule, sender: Sender) -> str:
    """Return what shows the sender to be genuine by this rule's terms, which is one of PROOFS, or else the doubt."""
    if not sender.author:
        return "no-single-from"
    if sender.proof in PROOFS:
        return sender.proof
    if any(is_in_networks(client, rule.networks) for client in sender.clients):
        return "network"
    return "waived" if rule.unverified else sender.proof


def _rules_for(standing: Standing, reader: Reader) -> list[Rule]:
    """List the reader's own rules about the sender and the admin's for them, the most specific first."""
    names = dict.fromkeys([*reader.own, *reader.names]) if standing.rules else {}
    named = (rule for name in names for rule in standing.rules.get(name, ()))
    return [rule for rule in named if rule.by_admin or rule.recipient in reader.own]


def _deciding_rule(standing: Standing, address: str, rules: Sequence[Rule]) -> Rule | None:
    """The first rule that counts decides, a user's own before the admin's. But no user outranks the admin's block."""
    sender = standing.sender

    def counts(rule: Rule) -> bool:
        if rule.kind != "block":
            return rule.kind == "allow" and _proof_for(rule, sender) in PROOFS
        # A block that a move made gives way once the user has written to the sender, or if their own mail bounces.
        if rule.is_correction and (
            address in standing.correspondents or standing.answers.get(address) == "delivery-report"
        ):
            return False
        if not rule.unverified:
            return True
        # A network that an allow rule names tells the real sender from a forger, as DKIM and SPF do.
        proofs = [_proof_for(other, sender) for other in rules if other.by_admin or not rule.by_admin]
        return sender.proof not in (*PROOFS, "", "dns-failed") and "network" not in proofs

    admins = next((rule for rule in rules if rule.by_admin and counts(rule)), None)
    if admins and admins.kind == "block":
        return admins
    return next((rule for rule in rules if not rule.by_admin and counts(rule)), admins)


def _trust(standing: Standing, address: str) -> Adjustment | None:
    """Only a delivery report needs no proof, since it comes from another host than the one that was written to."""
    answer, proof = standing.answers.get(address), standing.sender.proof
    if answer == "delivery-report" or (answer and proof in PROOFS):
        return Adjustment(answer, recipient=address)
    if proof in PROOFS and address in standing.correspondents:
        return Adjustment("correspondent", proof=proof, recipient=address)
    if proof in PROOFS and standing.sender.is_regular:
        return Adjustment("regular", proof=proof)
    if proof and (answer or address in standing.correspondents):
        return Adjustment(f"{answer or 'correspondent'}-ignored", proof=proof, recipient=address)
    return Adjustment("regular-ignored", proof=proof) if proof in UNKNOWN and standing.sender.is_regular else None


def _because_of(rule: Rule, code: str, proof: str = "") -> Adjustment:
    return Adjustment(code, 0.0, proof, rule.sender, rule.recipient)


def _reasons_if_allowed(rule: Rule, sender: Sender) -> list[Adjustment]:
    proof = _proof_for(rule, sender)
    # A rule that asks for no proof, or that a move made for a network, would let a forger's program in too.
    is_verified = proof == sender.proof or (proof == "network" and rule.by_admin)
    programs = [danger for danger in sender.dangers if danger.code == "program" and not is_verified]
    return [_because_of(rule, "allowed", proof), *programs]


def _reasons(standing: Standing, reader: Reader) -> tuple[list[Adjustment], Rule | None]:
    """A rule decides, and without one trust does. Dangers and the previous filter follow. Also give the rule used."""
    sender, rules = standing.sender, _rules_for(standing, reader)
    rule = _deciding_rule(standing, reader.address, rules)
    if rule and rule.kind == "allow":
        return _reasons_if_allowed(rule, sender), rule

    unproved = [allow for allow in rules if allow.kind == "allow" and _proof_for(allow, sender) not in PROOFS]
    reasons = [_because_of(allow, "allow-ignored", doubt) for allow in unproved if (doubt := _proof_for(allow, sender))]
    trust = None
    if rule and rule.unverified:
        reasons.append(_because_of(rule, "blocked-unverified", sender.proof))
    elif rule:
        reasons.append(_because_of(rule, "blocked"))
    elif trust := _trust(standing, reader.address):
        reasons.append(trust)

    route = next((route for route in rules if route.kind == "route"), None)
    for danger in sender.dangers:
        if trust and trust.code == "delivery-report" and danger.code in (*UNPROVED, "blocklist"):
            continue  # Real bounces often fail their domain's policy.
        if route and danger.code in UNPROVED:
            reasons.append(_because_of(route, "rescued-route"))
            rule = rule or route
        else:
            reasons.append(danger)
    if sender.previous_filter:
        reasons.append(Adjustment("previous-filter"))
    if unproved and not (rule or sender.proof):  # An allow rule that needed no proof this time is still in use.
        rule = unproved[0]
    return reasons, rule


def _score_after(code: str, score: float, tag_at: float) -> float:
    if code in _TRUSTED:
        return 0.0 if code == "allowed" else max(round(score - TRUST_POINTS, 1), 0.0)
    return score if code.endswith("-ignored") or code == "rescued-route" else max(score, tag_at)


def adjust(standing: Standing, reader: Reader, score: float, tag_at: float) -> Adjusted:
    reasons, rule = _reasons(standing, reader)
    adjustments = []
    for reason in reasons:
        before, score = score, _score_after(reason.code, score, tag_at)
        adjustments.append(reason._replace(change=round(score - before, 1)))
    return Adjusted(score, tuple(adjustments), any(reason.code in _TRUSTED for reason in reasons), rule)
