"""Copy a whole site into an empty database. The source is only read, and the target gets all of it or nothing."""

from contextlib import closing
from typing import NamedTuple

import sqlalchemy as sa
from msgspec.structs import replace

from milterd.backup.verify import verify_database
from milterd.config import Config, check_database_url
from milterd.corrections.applying import hand_over
from milterd.errors import MilterdError
from milterd.models.manifests import current_manifest, generation_ids
from milterd.models.registry import add_shared_generation, follow_site, shared_generations
from milterd.quarantine import index
from milterd.quarantine.indexing import index_spool
from milterd.samples import samples
from milterd.senders.correspondents import hand_over_activity, publish_hashes
from milterd.senders.rules import publish_rules
from milterd.storage.files import finished_files
from milterd.storage.layout import Store
from milterd.storage.presence import is_shown
from milterd.storage.site import Site
from milterd.storage.state import state

_BATCH_ROWS = 1000
_BATCH_MESSAGES = 4  # Each may be of quarantine.max_message_mb.


class Contents(NamedTuple):
    """What a database holds, once it has been filled."""

    database: str
    samples: int
    generations: int
    held_messages: int


def _tables(connection: sa.Connection) -> dict[str, sa.Table]:
    """Asking the database finds every table, whichever modules this process has imported."""
    found = sa.MetaData()
    found.reflect(connection, only=lambda name, _: name != "alembic_version")
    return {table.name: table for table in found.sorted_tables}


def _require_empty(target: Site, connection: sa.Connection) -> None:
    for name, table in _tables(connection).items():
        # A daemon that has only been started, and has seen no mail, leaves its state and nothing else.
        if name != state.name and connection.scalar(sa.select(table.select().exists())):
            fix = (
                "create a new one" if target.database.shared else f"move {target.store.database}* away, or use --store"
            )
            raise MilterdError(f"the database {target.database.name} is not empty: its table {name} has rows", fix)


def require_unused(target: Site) -> None:
    """Refuse a target that holds anything, before even its schema is touched."""
    if is_shown(target.store, "daemon"):
        raise MilterdError(f"a daemon is running on {target.store.path}", "stop it first, as it would go on writing")
    with target.database.connect() as connection:
        _require_empty(target, connection)


def copy_site(reader: sa.Connection, target: Site) -> None:
    """Copy the tables that `reader` sees. Generations come from the target's store, which must have them already."""
    with target.database.writing() as writer:
        _require_empty(target, writer)
        writer.execute(state.delete())
        theirs = _tables(writer)
        for name, table in _tables(reader).items():
            if name in theirs and name != shared_generations.name:
                query = sa.select(*(table.c[column.name] for column in theirs[name].columns))
                batch = _BATCH_MESSAGES if name == index.contents.name else _BATCH_ROWS
                for rows in reader.execute(query, execution_options={"yield_per": batch}).partitions():
                    target.database.insert_many(writer, theirs[name], [tuple(row) for row in rows])
        for generation in generation_ids(target.store) if target.database.shared else []:
            add_shared_generation(writer, target.store, generation)


def take_over(site: Site) -> Contents:
    """Bring this host's store into line with a database that has just been filled, and hand over what waits there."""
    follow_site(site)
    for derived in finished_files(site.store.senders):  # They may be newer than the database.
        derived.unlink(missing_ok=True)
    hand_over_activity(site)
    publish_rules(site)
    publish_hashes(site)
    hand_over(site)
    index_spool(site, in_full=True)
    with site.database.reading() as connection:
        counts, (held, _) = samples.count(connection), index.usage(connection)
    return Contents(site.database.name, counts.spam + counts.ham, len(generation_ids(site.store)), held)


def move_site(config: Config, url: str) -> Contents:
    """Copy an SQLite site into the empty PostgreSQL database at `url`."""
    check_database_url(url)
    if config.database not in (None, url):
        raise MilterdError(
            "this site is on PostgreSQL already", "use `database backup` and `restore` to change servers"
        )
    if not Store(config.store).require().database.exists():
        raise MilterdError(f"{config.store} has no SQLite database to move", "for a new site, just set `database`")
    with closing(Site(replace(config, database=url))) as target:
        require_unused(target)
        with closing(Site(replace(config, database=None))) as source, source.database.lock("trainer"):
            verify_database(source)
            current_manifest(source.store, check=True)  # Every host would fetch a damaged model.
            hand_over(source)  # So that going back to SQLite would lose none.
            with source.database.reading() as reader:
                copy_site(reader, target)
        return take_over(target)
