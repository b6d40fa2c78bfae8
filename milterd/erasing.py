"""Remove all that a site keeps of one user."""

from typing import NamedTuple

import sqlalchemy as sa

from milterd.corrections import appends, applying, regulars
from milterd.decisions import corrected, history
from milterd.mail.addresses import canonical
from milterd.models import trainer
from milterd.models.manifests import generation_ids
from milterd.models.registry import prune_generations, read_learning
from milterd.outgoing.sharing import erase_login
from milterd.quarantine import digest_faults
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
    obstacle: str = ""
    """Why the model in service is still one that was built with the samples, if it is."""


def _erase_samples(connection: sa.Connection, user: str, names: set[str]) -> int:
    """A sample goes, with all its labels, if it is from the user's mailbox, or the user labelled or wrote it."""
    labels, sample = tables.labels.c, tables.samples.c
    theirs = sa.select(labels.identity).where(labels.owner.in_(names) | sa.or_(*map(samples.given_by, names)))
    found = connection.scalars(sa.select(sample.identity).where(sample.identity.in_(theirs) | (sample.sender == user)))
    samples.remove(connection, identities := found.all())
    samples.REVISION.set(connection, samples.REVISION.get(connection) + len(identities))
    return len(identities)


def _erase_rules(connection: sa.Connection, user: str, names: set[str]) -> int:
    (name, at, domain), recipient = user.rpartition("@"), rules.table.c.recipient
    is_extension = recipient.startswith(f"{name}+", autoescape=True) & recipient.endswith(at + domain, autoescape=True)
    return len(rules.delete_rules(connection, recipient.in_(names) | is_extension))


def _replace_models(site: Site) -> str:
    """Build without the samples, and remove the generations that learned from them. Returns what hindered that."""
    earlier = generation_ids(site.store)
    trainer.apply_corrections(site)
    with site.database.lock("trainer"):
        learning = read_learning(site)
        for generation in set(earlier) - {learning.candidate}:
            prune_generations(site, also=generation)  # It spares the one in service.
    return (learning.pinned or learning.held_back) if learning.active in earlier else ""


def erase_user(site: Site, address: str) -> Erased:
    one_mailbox(user := canonical(address), "user")
    applying.hand_over(site)
    correspondents.hand_over_activity(site)
    history.hand_over_records(site)
    held, shown = erase_held(site, user), rules.aliases.c
    with site.database.writing() as connection:
        logins = connection.scalars(sa.select(shown.login).where(shown.user == user))
        names = {user, user.rpartition("@")[0], *logins}
        erased = Erased(
            _erase_samples(connection, user, names),
            _erase_rules(connection, user, names),
            correspondents.erase_hashes(connection, user),
            history.erase_decisions(connection, user),
            held,
            sorted({alias for name in names for alias in aliases.addresses_of(connection, name)} - {user}),
        )
        aliases.delete_aliases(connection, shown.user.in_(names) | (shown.address == user))
        connection.execute(regulars.table.delete().where(regulars.table.c.sender == user))
        connection.execute(corrected.table.delete().where(corrected.table.c.reporter.in_(names)))
        appends.RUNS.set(connection, appends.Runs())
        digest_faults.note_answers(connection, {user: ""})
    for login in names:
        erase_login(site, login)
    rules.publish_rules(site)
    correspondents.publish_hashes(site)
    regulars.publish(site)
    obstacle = _replace_models(site) if erased.samples else ""
    if not site.database.shared:
        with site.database.connect() as connection:  # SQLite's log still holds the old pages.
            connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")
    return erased._replace(obstacle=obstacle)
