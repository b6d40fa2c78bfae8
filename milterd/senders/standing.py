"""What a sender's standing does to a message's points for one recipient. Nothing here does I/O."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from milterd.decisions.adjustments import PROOFS, Adjustment
from milterd.mail.addresses import is_in_networks
from milterd.senders.rule import Rule

TRUST_POINTS = 10.0


class Standing(NamedTuple):
    """All that is known of a message apart from its content. Recipients are spelled as the envelope has them."""

    rules: Mapping[str, Sequence[Rule]] = {}
    """The rules that name the sender, for each recipient that has any, the most specific first."""
    answer: str = ""
    """It is "reply" or "delivery-report" if the message answers one of the site's own."""
    correspondents: frozenset[str] = frozenset()
    """The recipients who have written to the sender."""
    previous_filter: bool = False
    """The filter before ours called the message spam."""
    author: str = ""
    """The From address, if there is exactly one."""
    client_address: str = ""
    proof: str = ""
    """One of PROOFS or DOUBTS. While it is empty, nothing that depends on proof counts."""


STRANGER = Standing()


class Adjusted(NamedTuple):
    score: float
    adjustments: tuple[Adjustment, ...] = ()
    is_trusted: bool = False
    """The message is neither held nor rejected."""
    is_blocked: bool = False
    rule: Rule | None = None
    """The rule that matched."""
    overrules_previous_filter: bool = False


def _proof_for(rule: Rule, standing: Standing) -> str:
    if not standing.author:
        return "no-single-from"
    if rule.unverified:
        return "waived"
    if rule.networks and is_in_networks(standing.client_address, rule.networks):
        return "network"
    return standing.proof


def _blocks(rule: Rule, standing: Standing, recipient: str) -> bool:
    if rule.is_correction and (recipient in standing.correspondents or standing.answer == "delivery-report"):
        return False
    if not rule.unverified:
        return True
    # A network that an allow rule names tells the real sender from a forger, as DKIM and SPF do.
    is_named = any(_proof_for(other, standing) == "network" for other in standing.rules[recipient])
    return not is_named and bool(standing.proof) and standing.proof not in PROOFS


def adjust(standing: Standing, recipient: str, score: float, tag_at: float) -> Adjusted:
    """The first rule that counts decides. Without one, trust takes points off, and the previous filter may add some."""
    return Adjusted(score) if standing is STRANGER else _adjust(standing, recipient, score, tag_at)


def _adjust(standing: Standing, recipient: str, score: float, tag_at: float) -> Adjusted:
    made: list[Adjustment] = []
    unneeded_rule = None

    def move_to(points: float, code: str, proof: str = "", sender: str = "", owner: str = "") -> None:
        nonlocal score
        made.append(Adjustment(code, round(points - score, 1), proof, sender, owner))
        score = points

    for rule in standing.rules.get(recipient, ()):
        if rule.kind == "allow":
            proof = _proof_for(rule, standing)
            if proof in PROOFS:
                move_to(0.0, "allowed", proof, rule.sender, rule.recipient)
                overrules = standing.previous_filter
                return Adjusted(score, tuple(made), is_trusted=True, rule=rule, overrules_previous_filter=overrules)
            if proof:
                move_to(score, "allow-ignored", proof, rule.sender, rule.recipient)
            else:
                unneeded_rule = unneeded_rule or rule
        elif _blocks(rule, standing, recipient):
            code, proof = ("blocked-unverified", standing.proof) if rule.unverified else ("blocked", "")
            move_to(max(score, tag_at), code, proof, rule.sender, rule.recipient)
            return Adjusted(score, tuple(made), is_blocked=True, rule=rule)

    is_correspondent, lowered = recipient in standing.correspondents, max(round(score - TRUST_POINTS, 1), 0.0)
    is_trusted = bool(standing.answer) or (is_correspondent and standing.proof in PROOFS)
    if standing.answer:
        move_to(lowered, standing.answer)
    elif is_trusted:
        move_to(lowered, "correspondent", standing.proof, owner=recipient)
    elif is_correspondent and standing.proof:
        move_to(score, "correspondent-ignored", standing.proof, owner=recipient)
    if standing.previous_filter:
        move_to(max(score, tag_at), "previous-filter")
    return Adjusted(score, tuple(made), is_trusted, rule=unneeded_rule)
