"""Remove all that a site keeps of one user."""

from typing import NamedTuple

import sqlalchemy as sa

from milterd.corrections import applying, regulars
from milterd.decisions import corrected, history
from milterd.mail.addresses import canonical
from milterd.outgoing.sharing import erase_login
from milterd.quarantine.erasing import erase_held
from milterd.samples import samples, tables
from milterd.senders import aliases, correspondents, rules
from milterd.senders.rule import one_mailbox
from milterd.storage.site import Site


class Erased(NamedTuple):
    samples: int
    rules: int
    sent: int
    decisions: int
    held: int
    aliases: list[str]
    """These are forgotten. Mail to them stays, since they may reach others too."""


def erase_user(site: Site, address: str) -> Erased:
    """A sample goes, with all its labels, if it is from the user's mailbox, or the user labelled or wrote it."""
    one_mailbox(user := canonical(address), "user")
    name, _, domain = user.rpartition("@")
    applying.hand_over(site)
    correspondents.hand_over_activity(site)
    history.hand_over_records(site)
    held = erase_held(site, user)
    shown, labels, recipient = rules.aliases.c, tables.labels.c, rules.table.c.recipient
    with site.database.writing() as connection:
        if not site.database.shared:
            connection.exec_driver_sql("PRAGMA secure_delete = ON")  # The freed room is zeroed.
        names = {user, name, *connection.scalars(sa.select(shown.login).where(shown.user == user))}
        others = [alias for alias in aliases.addresses_of(connection, user) if alias != user]
        aliases.delete_aliases(connection, shown.user.in_(names) | (shown.address == user))
        theirs = sa.select(labels.identity).where(labels.owner.in_(names) | sa.or_(*map(samples.given_by, names)))
        found = samples.entries(connection, tables.samples.c.identity.in_(theirs) | (tables.samples.c.sender == user))
        samples.remove(connection, [entry.identity for entry in found])
        samples.REVISION.set(connection, samples.REVISION.get(connection) + len(found))
        connection.execute(regulars.table.delete().where(regulars.table.c.sender == user))
        for each in names:
            corrected.forget_corrections(connection, each)
        is_extension = recipient.startswith(f"{name}+", autoescape=True) & recipient.endswith(
            f"@{domain}", autoescape=True
        )
        removed = rules.delete_rules(connection, recipient.in_(names) | is_extension)
        sent, decisions = correspondents.erase_hashes(connection, user), history.erase_decisions(connection, user)
    for login in names:
        erase_login(site, login)
    if not site.database.shared:
        with site.database.connect() as connection:  # SQLite's log still holds the old pages.
            connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")
    rules.publish_rules(site)
    correspondents.publish_hashes(site)
    return Erased(len(found), len(removed), sent, decisions, held, others)
