"""Find a message's standing in the published files."""

from collections.abc import Collection, Mapping, Sequence

from milterd.mail.addresses import canonical, mailbox_of
from milterd.mail.authors import authors_of, sole_author
from milterd.mail.envelope import Envelope
from milterd.mail.headers import Header
from milterd.senders.published import Published
from milterd.senders.relayed import origin
from milterd.senders.rule import Rule, reply_address
from milterd.senders.sent import correspondent_hash
from milterd.senders.standing import Reader, Sender, Standing


def find_sender(
    published: Published, envelope: Envelope, headers: Sequence[Header], relays: Sequence[str], may_be_spam: bool
) -> Sender:
    """Mail that cannot be spam has nothing to gain from trust, so only rules are looked up for it."""
    clients: tuple[str, ...] = (envelope.client_address,)
    if relays and (source := origin(envelope, headers, relays)).is_relayed:
        clients += (source.address,)
    if not (published.has_rules or may_be_spam):
        return Sender(clients=clients)
    author = sole_author(authors := authors_of(headers))
    if not (published.has_rules or published.is_regular(author)):
        return Sender(author, clients)
    reply_to = reply_address(headers, author) if author else ""
    is_regular = may_be_spam and published.is_regular(author, reply_to)
    names = [name for one in authors for name in published.names_in_rules(one, reply_to)]
    for client in clients:
        names += published.networks_of(client)
    return_path = "" if envelope.from_headers else canonical(envelope.sender)
    envelope_names = [name for name in published.names_in_rules(return_path, "") if name not in names]
    return Sender(author, clients, tuple(dict.fromkeys(names)), tuple(envelope_names), is_regular)


def _rules(published: Published, sender: Sender, recipient: str) -> list[Rule]:
    """List one recipient's rules about the sender, with those that name a whole domain last."""
    blocks = published.rules(sender.envelope_names, [recipient])
    by_hand = [rule for rule in blocks if rule.kind == "block" and not rule.is_correction]
    return sorted(published.rules(sender.names, [recipient]) + by_hand, key=lambda rule: rule.sender.startswith("@"))


def find_standing(
    published: Published, sender: Sender, readers: Collection[Reader], answers: Mapping[str, str], trust_replies: bool
) -> Standing:
    """Where nobody has a rule of their own about the sender, only the whole site's rules are read."""
    addresses, writer = [reader.address for reader in readers], mailbox_of(sender.author)
    correspondents = frozenset(
        to
        for to in (addresses if trust_replies and published.knows_sent and writer else ())
        if published.was_sent(correspondent_hash(published.secret, mailbox_of(to), writer))
    )
    if not (named := sender.names + sender.envelope_names):
        return Standing(sender, {}, answers, correspondents)
    personal = frozenset(published.personal_kinds(named))
    users = {to: found for to in addresses if personal and (found := published.users_at(to))}
    names = {name for reader in readers for name in reader.names}.union(*users.values()) if personal else {""}
    rules = {name: own for name in names if (own := _rules(published, sender, name))}
    return Standing(sender, rules, answers, correspondents, users, personal)
