"""What a correction does to the rules of the users whom it concerns."""

from ipaddress import ip_network

import sqlalchemy as sa
from msgspec.structs import replace

from milterd.corrections.correction import Correction, Way
from milterd.corrections.delivery import Delivery
from milterd.corrections.effect import RuleEffect
from milterd.mail.addresses import canonical, ip_address_of, is_in_networks
from milterd.senders import correspondents, rules
from milterd.senders.rule import VIA, Rule, one_mailbox

_NETWORK_BITS = {4: 24, 6: 64}
_IS_ROUTE = rules.table.c.kind == "route"


def _network_of(client: str) -> tuple[str, ...]:
    address = ip_address_of(client)
    return (str(ip_network((address, _NETWORK_BITS[address.version]), strict=False)),) if address else ()


class RuleMaker:
    """Applies one correction to one user's rules about one of the message's From addresses."""

    def __init__(self, connection: sa.Connection, correction: Correction, delivery: Delivery, user: str) -> None:
        self._connection, self._correction, self._delivery, self._user = connection, correction, delivery, user
        # A login's rules are under that login until a move has shown its address.
        login = canonical(correction.reporter.name)
        self._is_theirs = rules.table.c.recipient.in_([user] if correction.recipients else [user, login])
        self._blank = Rule("", user, "allow", is_correction=True, made_by=correction.reporter.name)

    def _rules(self, *conditions: sa.ColumnElement[bool]) -> list[Rule]:
        return rules.select_rules(self._connection, self._is_theirs, *conditions)

    def _add(self, **fields: object) -> Rule:
        rules.insert_rules(self._connection, [rule := replace(self._blank, made_at=self._correction.time, **fields)])
        return rule

    def _names(self, author: str, is_kept: bool) -> list[str]:
        """List the senders whose rules may change. A new rule is about the first.

        A shared service writes for the person in Reply-To, so a move concerns that person. But a second move about
        another person concerns the sender itself, unless it would block one whose mail the site keeps.
        """
        whole, spam = one_mailbox(author, "sender"), self._correction.spam
        if not (person := self._correction.marks.reply_to) or not (self._delivery.is_verified or spam is None):
            return [whole]
        narrow = one_mailbox(person, "sender") + VIA + whole
        sender, kind = rules.table.c.sender, rules.table.c.kind
        of_others = sender.endswith(VIA + whole, autoescape=True) & (sender != narrow)
        if spam:
            earlier = [] if is_kept else self._rules(of_others, kind == "block")
        else:
            earlier = self._rules((of_others & (kind == "allow")) | ((sender == whole) & (kind == "block")))
        return [whole, narrow] if earlier or spam is None else [narrow]

    def _stands(self, rule: Rule) -> bool:
        if self._correction.way == Way.ALLOW:
            return rule.kind == "block" and rule.by_admin and not self._blank.by_admin and not rule.is_correction
        return not rule.is_correction or rule.made_at > self._correction.time

    def correct(self, author: str, is_kept: bool, is_forgery: bool) -> tuple[RuleEffect, list[Rule]]:
        """Raises MilterdError if no rule can be made."""
        connection, spam, client = self._connection, self._correction.spam, self._delivery.client
        names, network = self._names(author, is_kept), _network_of(client)
        covering = rules.rules_for(connection, author, self._user, self._correction.marks.reply_to)
        # A network that an allow rule names tells the real sender from a forger, as DKIM and SPF do.
        is_proved = self._delivery.is_verified or any(is_in_networks(client, rule.networks) for rule in covering)
        existing = self._rules(rules.table.c.sender.in_(names))
        same = [rule for rule in existing if spam is not None and rule.kind == ("block" if spam else "allow")]
        if standing := [rule for rule in existing if self._stands(rule)]:
            return (RuleEffect.UNCHANGED, same) if set(standing) <= set(same) else (RuleEffect.OVERRULED, standing)
        if spam and not is_proved:  # The message may be a forgery, which says nothing about the real sender.
            outdated = []
        else:
            outdated = [rule for rule in existing if rule not in same or (spam and rule.unverified)]
        for rule in outdated:
            rules.delete_rule(connection, rule)
            if rule.networks:
                rules.delete_rules(connection, self._is_theirs, rules.table.c.sender.in_(network), _IS_ROUTE)
        same = [rule for rule in same if rule not in outdated and rule.sender == names[0]]
        if spam is None:
            return (RuleEffect.REMOVED if outdated else RuleEffect.NONE), outdated
        if spam:
            if correspondents.has_written(connection, self._user, author):
                return RuleEffect.CORRESPONDENT, []
            if same:
                return RuleEffect.UNCHANGED, same
            return RuleEffect.MADE, [self._add(sender=names[0], kind="block", unverified=not is_proved)]
        admins = next((rule for rule in covering if rule.by_admin and rule not in outdated), None)
        if admins and admins.kind == "block" and not self._blank.by_admin and not (admins.unverified and is_proved):
            return RuleEffect.OVERRULED, [admins]
        if not (is_proved or network or self._correction.way == Way.ALLOW):
            return (RuleEffect.REMOVED if outdated else RuleEffect.UNPROVED), outdated
        made = self._allow(names[0], same, () if is_proved else network)
        if (
            is_forgery
            and network
            and not self._delivery.is_verified
            and not self._rules(rules.table.c.sender == network[0])
        ):
            made.append(self._add(sender=network[0], kind="route"))
        return (RuleEffect.MADE, made) if made else (RuleEffect.UNCHANGED, same)

    def _allow(self, sender: str, earlier: list[Rule], network: tuple[str, ...]) -> list[Rule]:
        if not earlier:
            return [self._add(sender=sender, networks=network)]
        if not network or earlier[0].unverified:
            return []
        rules.delete_rule(self._connection, earlier[0])
        networks = (*earlier[0].networks, *network)[-rules.MAX_NETWORKS :]
        return [self._add(sender=sender, networks=networks, is_correction=earlier[0].is_correction)]
