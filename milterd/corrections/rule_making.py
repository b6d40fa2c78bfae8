"""What a correction does to the rules of the users whom it concerns."""

from ipaddress import ip_network

import sqlalchemy as sa
from msgspec.structs import replace

from milterd.corrections.correction import Way
from milterd.corrections.delivery import Case
from milterd.corrections.effect import RuleEffect
from milterd.decisions.adjustments import UNPROVED
from milterd.mail.addresses import canonical, ip_address_of, is_in_networks
from milterd.senders import correspondents, rules
from milterd.senders.rule import VIA, Rule, one_mailbox

_NETWORK_BITS = {4: 24, 6: 64}
_RULES = rules.table.c

Done = tuple[RuleEffect, list[Rule]]


def network_of(client: str) -> str:
    """Name the network that one sender's servers are taken to share."""
    address = ip_address_of(client)
    return str(ip_network((address, _NETWORK_BITS[address.version]), strict=False)) if address else ""


class RuleMaker:
    """Applies a correction to one user's rules about one From address. Raises MilterdError if no rule can be made."""

    def __init__(self, connection: sa.Connection, case: Case, user: str, author: str) -> None:
        correction, name = case.correction, case.correction.reporter.name
        self._connection, self._case, self._author = connection, case, one_mailbox(author, "sender")
        # A login's rules are under that login until a move has shown its address.
        self._is_theirs = _RULES.recipient.in_([user] if correction.recipients else [user, canonical(name)])
        names = self._names()
        self._new = Rule(names[0], user, "allow", is_correction=True, made_by=name, made_at=correction.time)
        self._existing = self._select(_RULES.sender.in_(names))
        admins = [rule for rule in rules.rules_for(connection, author, user, case.reply_to) if rule.by_admin]
        # A network that the admin has named tells the real sender from a forger, as DKIM and SPF do.
        self._is_proved = case.is_verified or any(is_in_networks(case.client, rule.networks) for rule in admins)
        self._network = "" if self._is_proved else network_of(case.client)

    def _select(self, *conditions: sa.ColumnElement[bool]) -> list[Rule]:
        return rules.select_rules(self._connection, self._is_theirs, *conditions)

    def _names(self) -> list[str]:
        """List the senders whose rules may change. A new rule is about the first.

        A shared service writes for the person in Reply-To, so a move concerns that person. But a second move about
        another person concerns the sender itself, unless it would block one whose mail the site keeps.
        """
        case, whole = self._case, self._author
        if not case.reply_to:
            return [whole]
        narrow = case.reply_to + VIA + whole
        of_others = _RULES.sender.endswith(VIA + whole, autoescape=True) & (_RULES.sender != narrow)
        if case.correction.spam:
            earlier = [] if case.is_kept else self._select(of_others, _RULES.kind == "block")
        else:
            earlier = self._select(
                (of_others & (_RULES.kind == "allow")) | ((_RULES.sender == whole) & (_RULES.kind == "block"))
            )
        return [whole, narrow] if earlier or case.correction.spam is None else [narrow]

    def _stands(self, rule: Rule) -> bool:
        """What a person has set by hand, or has said since, stands. Only an admin's asking replaces an admin's rule."""
        if self._case.correction.way == Way.ALLOW:
            return rule.by_admin and not self._new.by_admin
        return not rule.is_correction or rule.made_at > self._new.made_at

    def _change(self, outdated: list[Rule], made: list[Rule], otherwise: Done) -> Done:
        for rule in outdated:
            rules.delete_rules(self._connection, rules.is_rule(rule.sender, rule.recipient, rule.kind))
        if made:
            rules.insert_rules(self._connection, made)
        return (RuleEffect.MADE, made) if made else (RuleEffect.REMOVED, outdated) if outdated else otherwise

    def _rescued_here(self) -> list[Rule]:
        """List what an earlier rescue of this sender's mail from this network has made."""
        allows = [rule for rule in self._existing if self._network in rule.networks and not rule.by_admin]
        return allows and [*allows, *self._select(_RULES.sender == self._network, _RULES.kind == "route")]

    def forget(self) -> Done:
        outdated = [rule for rule in dict.fromkeys(self._existing + self._rescued_here()) if not self._stands(rule)]
        return self._change(outdated, [], (RuleEffect.NONE, []))

    def block(self) -> Done:
        # A message without proof may be a forgery, which says nothing about the real sender.
        block = replace(self._new, kind="block", unverified=not self._is_proved)
        as_wide = [
            rule for rule in self._existing if rule.kind == "block" and (block.unverified or not rule.unverified)
        ]
        outdated = [rule for rule in self._existing if rule not in as_wide] if self._is_proved else self._rescued_here()
        if self._is_proved and (standing := list(filter(self._stands, outdated))):
            return RuleEffect.OVERRULED, standing
        # A rule that the user set by hand stays, less the network that a rescue has added to it.
        kept = [replace(rule, networks=()) for rule in outdated if not rule.is_correction]
        if correspondents.has_written(self._connection, block.recipient, self._author):
            return self._change(outdated, kept, (RuleEffect.CORRESPONDENT, []))
        return self._change(outdated, kept if as_wide else [block, *kept], (RuleEffect.UNCHANGED, as_wide))

    def allow(self) -> Done:
        new, network, record = self._new, self._network, self._case.record
        outdated = [rule for rule in self._existing if rule.kind == "block"]
        block = rules.admins_block(self._connection, self._author, new.recipient, self._case.reply_to, self._is_proved)
        if standing := [block] if block and not new.by_admin else list(filter(self._stands, outdated)):
            return RuleEffect.OVERRULED, standing
        made, same = [], [rule for rule in self._existing if rule.kind == "allow" and rule.sender == new.sender]
        if not same and (self._is_proved or network or self._case.correction.way == Way.ALLOW):
            made = [replace(new, networks=(network,) if network else ())]
        for rule in same:  # An earlier rule gains the network, though no user's rescue widens a rule of the admin's.
            if network and not (rule.unverified or network in rule.networks) and (new.by_admin or not rule.by_admin):
                outdated.append(rule)
                made = [replace(rule, networks=(*rule.networks, network)[-rules.MAX_NETWORKS :])]
        failed_its_policy = record and any(label.partition(":")[0] in UNPROVED for label in record.labels)
        if network and failed_its_policy and not self._select(_RULES.sender == network):
            made.append(replace(new, sender=network, kind="route"))
        return self._change(outdated, made, (RuleEffect.UNCHANGED, same) if same else (RuleEffect.UNPROVED, []))
